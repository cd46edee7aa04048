"""One run of a user's function, with what went into and came out of its model."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from harness.core.arrays import Array
from harness.core.errors import UsageError, summarise
from harness.model import tree
from harness.model.inputs.call import Call
from harness.model.isolation import isolated
from harness.model.tensors import snapshot
from harness.sources.watching.modules import watching_modules
from harness.sources.watching.sessions import SessionCall, watching_sessions

Pipeline = Callable[[Any], Any]


@dataclass(frozen=True)
class ModelCall:
    module: nn.Module
    call: Call
    outputs: dict[str, Array]


def run_expected(function: Pipeline, raw: object) -> tuple[Any, list[ModelCall]]:
    """A module with no weights beside one that has them is a transform, and not the model."""
    calls: list[ModelCall] = []

    def seen(module: nn.Module, call: Call, result: Any) -> None:
        leaves = tree.output_leaves(result).items()
        outputs = {name: snapshot(leaf) for name, leaf in leaves if torch.is_tensor(leaf)}
        calls.append(ModelCall(module, call, outputs))

    try:
        with isolated(), watching_modules(seen):
            result = function(_own_copy(raw))
    except Exception as error:
        raise UsageError(f"The function around PyTorch failed: {summarise(error)}") from error
    if not calls:
        raise UsageError("The first function called no nn.Module. Call model(x), not its forward.")
    return result, [c for c in calls if next(c.module.parameters(), None) is not None] or calls


def run_actual(
    function: Pipeline, raw: object, answers: Sequence[Mapping[str, Array]] = ()
) -> tuple[Any, list[SessionCall]]:
    """The result is the exception, if it raised one."""
    with isolated(), watching_sessions(answers) as calls:
        try:
            result = function(_own_copy(raw))
        except Exception as error:
            result = error
    if not calls:
        why = f"failed: {summarise(result)}" if isinstance(result, Exception) else None
        raise UsageError(f"The second function {why or 'did not call InferenceSession.run'}.")
    return result, calls


def _own_copy(raw: object) -> object:
    """Either side may change its input in place."""
    try:
        return copy.deepcopy(raw)
    except Exception as error:
        raise UsageError(f"An input cannot be copied for each side: {summarise(error)}") from error


def values_of(result: Any, name: str = "result") -> dict[str, Any]:
    """Its parts by name: each an array, or some other value that has only equality."""
    is_numbers = isinstance(result, list | tuple) and all(map(_is_number, result))
    if torch.is_tensor(result):
        return {name: snapshot(result)}
    if is_numbers or _is_number(result) or hasattr(result, "__array_interface__"):
        array = np.asarray(result)
        return {name: array.tolist() if array.dtype.kind in "OUS" else array}
    found = tree.branch(result)
    if found is None and hasattr(result, "__dict__") and not isinstance(result, os.PathLike):
        found = tree.attribute_branch(result, [n for n in vars(result) if not n.startswith("_")])
    if not (found and found[0]):
        return {name: result}
    parts = (values_of(child, tree.join(name, label)) for label, child in found[0].items())
    return {key: value for part in parts for key, value in part.items()}


def _is_number(value: object) -> bool:
    return isinstance(value, bool | int | float | np.number | np.bool_)
