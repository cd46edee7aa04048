"""Runs of the eager model: as it is, in float64, and with its inputs nudged."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch

from harness import compat, tree
from harness.arrays import Array, snapshot
from harness.model.copying import Copier
from harness.model.isolation import isolated
from harness.model.loading import Model
from harness.model.slots import is_dense
from harness.reference.behaviour import next_call, watched
from harness.schema import Key

NUDGE_ULPS = 2
_WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}


@dataclass(frozen=True)
class Step:
    """The results of one call. `numbers` are the outputs that were Python numbers."""

    values: dict[Key, Array]
    numbers: frozenset[Key]
    drew_random: bool


def run(model: Model, written: Sequence[Key], calls: int, seed: int = 0) -> list[Step]:
    """Call a fresh copy `calls` times, or until it refuses. A refusal of call 1 is raised."""
    return _play(model.copy(), written, calls, nullcontext(), seed)


def run_wide(model: Model, written: Sequence[Key], calls: int) -> list[Step]:
    """Empty if the model has nothing to widen, or cannot run in float64."""
    tensors = [*(weight.tensor for weight in model.weights), *model.call.tensors().values()]
    floats = [tensor for tensor in tensors if tensor.is_floating_point() or tensor.is_complex()]
    if floats and not any(tensor.dtype in _WIDER for tensor in floats):
        return []
    try:
        copier = Copier(lambda storage: storage.to(_widen(storage.dtype), copy=True))
        return _play(model.copy(copier), written, calls, _Widener(), seed=0)
    except Exception:
        return []


def run_nudged(model: Model, written: Sequence[Key], calls: int, seed: int) -> list[list[Step]]:
    """Two runs with each float input moved by 2 ulp, in opposite directions."""
    floats = {
        id(tensor): tensor
        for tensor in model.call.tensors().values()
        if is_dense(tensor) and (tensor.is_floating_point() or tensor.is_complex())
    }
    generator = torch.Generator().manual_seed(seed)
    signs = {
        key: torch.randint(2, t.shape, generator=generator) * 2 - 1 for key, t in floats.items()
    }
    runs = []
    for direction in (1, -1) if floats else ():
        nudged = {key: _nudge(tensor, direction * signs[key]) for key, tensor in floats.items()}
        leaves = {name: nudged.get(id(t), t) for name, t in model.call.tensors().items()}
        try:
            runs.append(run(replace(model, call=model.call.with_leaves(leaves)), written, calls))
        except Exception:
            continue  # the nudge left the model's domain, so this run says nothing
    return runs


def _play(
    model: Model, written: Sequence[Key], calls: int, mode: AbstractContextManager[Any], seed: int
) -> list[Step]:
    steps: list[Step] = []
    call = model.call
    with isolated(seed), compat.plain_eager():
        for _ in range(calls):
            used, random_state = call.with_leaves({}), torch.get_rng_state()
            try:
                with mode:
                    result = model.module(*used.args, **used.kwargs)
            except Exception:
                if steps:
                    break
                raise
            leaves = tree.output_leaves(result).items()
            outputs = {Key("user", name): leaf for name, leaf in leaves if tree.is_data(leaf)}
            tensors = watched(model.module, used) if written else {}
            values = {key: tensors[key] for key in written if key in tensors} | outputs
            numbers = frozenset(k for k, v in outputs.items() if not isinstance(v, torch.Tensor))
            arrays = {key: snapshot(value) for key, value in values.items()}
            steps.append(Step(arrays, numbers, not random_state.equal(torch.get_rng_state())))
            call = next_call(call, used)
    return steps


def _nudge(tensor: torch.Tensor, signs: torch.Tensor) -> torch.Tensor:
    """Whole numbers and halves carry no rounding, and a nudge would ruin a mask."""
    exact = tensor.detach().to(torch.complex128 if tensor.is_complex() else torch.float64)
    moved = exact * (
        1 + NUDGE_ULPS * torch.finfo(tensor.dtype).eps * signs.to(exact.device, torch.float64)
    )
    if not tensor.is_complex():
        moved = torch.where(exact * 2 == (exact * 2).round(), exact, moved)
    return moved.to(tensor.dtype)


def _widen(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return _WIDER.get(value, value)
    if isinstance(value, torch.Tensor) and value.dtype in _WIDER:
        return value.to(_WIDER[value.dtype])
    if type(value) in (list, tuple):
        return type(value)(_widen(item) for item in value)
    return value


class _Widener(compat.OperatorHook):
    """`.double()` is not enough: models cast to float32 inside, and make new float32 tensors."""

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if operator is torch.ops.aten.view.dtype:
            raise TypeError("a bit cast means something else in a wider dtype")
        return _widen(operator(*_widen(args), **{k: _widen(v) for k, v in kwargs.items()}))
