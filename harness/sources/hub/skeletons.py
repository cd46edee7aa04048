"""Models without weights, for fake mode: built from their configuration on fake tensors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from harness.model import compat, tree
from harness.model.case import Case


def skeleton(build: Callable[[], Any]) -> Any:
    with compat.building_fake(compat.new_fake_mode()):
        return build()


def is_skeleton(model: Any) -> bool:
    return compat.is_fake(next(model.parameters(), None))


def call_skeleton(model: Any, inputs: dict[str, Any]) -> Any:
    """Real zeros in the shapes of its results, which is all that an example needs."""

    def zeros(_: str, leaf: Any) -> Any:
        return torch.zeros(leaf.shape, dtype=leaf.dtype) if torch.is_tensor(leaf) else leaf

    mode = next(model.parameters()).fake_mode
    fakes = tree.map_leaves(inputs, lambda _, v: mode.from_tensor(v) if torch.is_tensor(v) else v)
    with mode:
        results = model(**fakes)
    return tree.map_leaves(results, zeros)


def with_factory(case: Case, build: Callable[[], Any]) -> Case:
    """A fake export takes computed buffers, such as rotary frequencies, from a constructor."""
    case.model, case.fitting = build, replace(case.fitting, has_weights=False)
    return case
