"""Inputs that PyTorch's code takes and leaves undefined. A difference on one is no fault."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch

from harness.model.isolation import isolated
from harness.sources.programs.cutting import replay
from harness.sources.programs.program import Program, Statement, new_scope

Operands = list[torch.Tensor]

_MOST_FILLED = 10**6  # elements
_ABOUT_SIZES = re.compile("shape|size|dimension|length|match|linalg", re.IGNORECASE)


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
    has_an_empty = any(not t.numel() for t in (*program.trigger.values(), *_weights(program)))
    if _FORBIDDEN.keys().isdisjoint(program.operators) and not has_an_empty:
        return False
    reads = zip(program.steps, replay(program, program.trigger).read, strict=True)
    return any(
        _is_forbidden(step, read) or _passes_for_being_empty(step, read) for step, read in reads
    )


def _weights(program: Program) -> Operands:
    return [value.tensor for value in program.values if value.role != "input"]


def _is_forbidden(step: Statement, read: Mapping[str, Any]) -> bool:
    operands = [*filter(torch.is_tensor, map(read.get, step.reads))]
    return step.operator in _FORBIDDEN and _FORBIDDEN[step.operator](operands)


def _passes_for_being_empty(step: Statement, read: Mapping[str, Any]) -> bool:
    """Many kernels return early on an empty tensor, before they check its dtype or rank."""
    tensors = {name: value for name, value in read.items() if torch.is_tensor(value)}
    empty = {n: [size or 2 for size in t.shape] for n, t in tensors.items() if not t.numel()}
    if not empty or max(map(math.prod, empty.values())) > _MOST_FILLED:
        return False
    filled = {n: t.new_zeros(empty[n]) if n in empty else t.clone() for n, t in tensors.items()}
    try:
        with isolated(0):
            exec(step.line, new_scope(), {**read, **filled})
    except Exception as error:
        return not _ABOUT_SIZES.search(str(error))  # those are of the filling's making
    return False
