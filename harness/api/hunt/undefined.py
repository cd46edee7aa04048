"""Inputs that PyTorch's code takes and leaves undefined. A difference on one is no fault."""

from collections.abc import Callable

import torch

from harness.model.programs.cutting import replay
from harness.model.programs.program import Program

Operands = list[torch.Tensor]


def _has_a_negative_index(operands: Operands) -> bool:
    return any((t < 0).any() for t in operands if t.dtype in (torch.int32, torch.int64))


def _is_unsorted(tensor: torch.Tensor) -> bool:
    return tensor.dim() > 0 and not (tensor[..., 1:] >= tensor[..., :-1]).all()


_FORBIDDEN: dict[str | None, Callable[[Operands], bool]] = {
    "unravel_index": _has_a_negative_index,
    "unsafe_masked_index": _has_a_negative_index,
    "unsafe_masked_index_put_accumulate": _has_a_negative_index,
    "bucketize": lambda operands: _is_unsorted(operands[-1]),
    "searchsorted": lambda operands: len(operands) < 3 and _is_unsorted(operands[0]),  # no sorter
}


def is_undefined(program: Program) -> bool:
    if _FORBIDDEN.keys().isdisjoint(program.operators):
        return False
    reads = zip(program.steps, replay(program, program.trigger).read, strict=True)
    return any(
        _FORBIDDEN[step.operator]([*filter(torch.is_tensor, map(read.get, step.reads))])
        for step, read in reads
        if step.operator in _FORBIDDEN
    )
