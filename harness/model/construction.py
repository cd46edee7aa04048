"""The tensors that a constructor computes, such as a rotary `inv_freq`, without its parameters.

The constructor runs on fake tensors while its operators are recorded. Only those that lead to a
wanted tensor are then run for real.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch

from harness.core.arrays import same_bits
from harness.core.errors import UsageError
from harness.model import compat, tree
from harness.model.case import Case
from harness.model.isolation import isolated
from harness.model.loading import build, is_factory
from harness.model.slots import is_dense, tensor_slots
from harness.model.tensors import view_as_array

# Twice, with other seeds and other bytes in fresh memory: what differs was not computed.
_ATTEMPTS = ((0, 0x00), (1, 0x3F))


class _View:
    """Where a fake tensor lay when an operator saw it. `.data = ...` may move it later."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.storage = tensor.untyped_storage()  # alive, so that its id stays its own
        self.id, self.dtype = compat.storage_id(tensor), tensor.dtype
        self.layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


@dataclass(frozen=True)
class _Step:
    operator: Any
    arguments: tuple[Any, dict[str, Any]]
    results: list[Any]
    reads: set[int]
    writes: set[int]


class _Tape(compat.OperatorHook):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[_Step] = []

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        arguments = _as_views((args, kwargs))
        written = _ids(_as_views(compat.written_arguments(operator, args, kwargs)))
        result = operator(*args, **kwargs)
        results = [leaf for _, leaf in tree.leaves(_as_views(result))]
        reads = _ids(arguments)
        if writes := written | (_ids(results) - reads):  # a view adds nothing to its storage
            self.steps.append(_Step(operator, arguments, results, reads, writes))
        return result


def computed_tensors(case: Case, names: Collection[str]) -> dict[str, torch.Tensor]:
    """Those of `names` that depend on no parameter, no random number and no unset memory."""
    found: dict[str, torch.Tensor] = {}
    for number, (seed, filler) in enumerate(_ATTEMPTS):
        if not names or not is_factory(case.model):
            return {}
        values = _attempt(case, names, seed, filler)
        found = {
            name: value
            for name, value in values.items()
            if not number or same_bits(view_as_array(value), view_as_array(found[name]))
        }
        names = found.keys()
    return found


def _attempt(case: Case, names: Collection[str], seed: int, filler: int) -> dict[str, torch.Tensor]:
    tape = _Tape()
    try:
        with compat.building_fake(compat.new_fake_mode()), tape:
            module = build(case, seed=seed)
    except UsageError:
        return {}  # some operators refuse to be watched
    if not isinstance(module, torch.nn.Module):
        return {}
    parameters = {compat.storage_id(tensor) for tensor in module.parameters() if is_dense(tensor)}
    tensors, values = tensor_slots(module), {}
    for name in names:
        if compat.is_fake(tensors.get(name)):
            view = _View(tensors[name])
            steps = _leading_to(view, tape.steps, parameters)
            if steps is not None and (value := _replay(steps, view, filler)) is not None:
                values[name] = value
    return values


def _leading_to(view: _View, tape: list[_Step], parameters: set[int]) -> list[_Step] | None:
    needed, steps = {view.id}, []
    for step in reversed(tape):
        if step.writes & needed:
            needed |= step.reads
            if needed & parameters or torch.Tag.nondeterministic_seeded in step.operator.tags:
                return None
            steps.append(step)
    return steps[::-1]


def _replay(steps: list[_Step], wanted: _View, filler: int) -> torch.Tensor | None:
    memory: dict[int, torch.Tensor] = {}

    def real(_: str, leaf: Any) -> Any:
        if isinstance(leaf, torch.device):
            return torch.device("cpu")
        if not isinstance(leaf, _View):
            return leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf
        if leaf.id not in memory:
            memory[leaf.id] = torch.full((leaf.storage.nbytes(),), filler, dtype=torch.uint8)
        return torch.empty(0, dtype=leaf.dtype).set_(
            memory[leaf.id].untyped_storage(), leaf.layout[2], *leaf.layout[:2]
        )

    try:
        with isolated(), torch.no_grad():
            for step in steps:
                if "empty" in step.operator.__name__:
                    continue
                args, kwargs = tree.map_leaves(step.arguments, real)
                results = tree.leaves(step.operator(*args, **kwargs))
                for view, (_, result) in zip(step.results, results, strict=True):
                    if isinstance(view, _View) and view.id not in step.reads:
                        real("", view).copy_(result)
            return real("", wanted).contiguous()
    except Exception:
        return None  # the checkpoint will be asked for it


def _as_views(value: Any) -> Any:
    def view(_: str, leaf: Any) -> Any:
        return _View(leaf) if compat.is_fake(leaf) and is_dense(leaf) else leaf

    return tree.map_leaves(value, view)


def _ids(value: Any) -> set[int]:
    return {leaf.id for _, leaf in tree.leaves(value) if isinstance(leaf, _View)}
