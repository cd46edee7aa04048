"""Extremes, ranks and running results along an axis."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, where

from harness.exporters.replacements.arithmetic import logaddexp
from harness.exporters.replacements.common import any_of, entries, is_fixed, places, promoted

ENTRIES, replaces = entries()
Pair = tuple[Tensor, Tensor]
_DOUBLINGS = 24  # for a dynamic axis: up to 2**24 elements


def _extreme(name: str, x: Tensor, dim: Any = (), keepdim: bool = False) -> Tensor:
    """onnxruntime's reductions drop a NaN, and the translation needs its axes spelt out."""
    if not x.dim():
        return x.clone()
    axes = [dim] if isinstance(dim, int) else list(dim or range(x.dim()))
    result = x
    for axis in axes:
        result = getattr(result, name)(axis, keepdim=True).values
    if x.is_floating_point():
        result = where(any_of(x.isnan(), axes, keepdim=True), math.nan, result)
    gone = {axis % x.dim() for axis in axes if not keepdim}
    return result.reshape([size for axis, size in enumerate(result.shape) if axis not in gone])


ENTRIES |= {f"a{name}": partial(_extreme, name) for name in ("max", "min")}
ENTRIES |= {f"{name}.default": partial(_extreme, name) for name in ("max", "min")}
ENTRIES |= {"_is_all_true": torch.all, "_is_any_true": torch.any}  # of `torch._check_tensor_all`


@replaces("aminmax")
def aminmax(x: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Pair:
    return _extreme("min", x, dim, keepdim), _extreme("max", x, dim, keepdim)


@replaces("sort.stable")
def sort(x: Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Pair:
    """TopK, which a plain sort becomes, keeps equal elements in their order."""
    values, order = x.sort(dim, descending)
    return values, order


def _sorted(x: Tensor, dim: int) -> Pair:
    """NaN comes last."""
    order = (where(x.isnan(), math.inf, x) if x.is_floating_point() else x).sort(dim)[1]
    if x.is_floating_point():
        ranks = x.gather(dim, order).isnan().long() * x.shape[dim] + places(x, dim)
        order = order.gather(dim, ranks.sort(dim)[1])
    return x.gather(dim, order), order


def _ranked(x: Tensor, dim: int, keepdim: bool, rank: Callable[[Tensor], Tensor]) -> Pair:
    """`rank` gives the wanted place from the sorted values."""
    if not x.dim():
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    both = _sorted(x, dim)
    place = rank(both[0])
    values, indices = (part.gather(dim, place) for part in both)
    return (values, indices) if keepdim else (values.select(dim, 0), indices.select(dim, 0))


def _count(values: Tensor, dim: int) -> Tensor:
    return (values == values).long().sum(dim, keepdim=True)


@replaces("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Pair:
    return _ranked(x, dim, keepdim, lambda values: torch.full_like(_count(values, dim), k - 1))


@replaces("nanmedian.dim")
def nanmedian(x: Tensor, dim: int, keepdim: bool = False) -> Pair:
    return _ranked(x, dim, keepdim, lambda values: (_count(values, dim) - 1).clamp(min=0) // 2)


@replaces("median.dim")
def median(x: Tensor, dim: int, keepdim: bool = False) -> Pair:
    def middle(values: Tensor) -> Tensor:
        count = _count(values, dim)
        return where(count < x.shape[dim], count, (count - 1) // 2)  # or the first NaN

    return _ranked(x, dim, keepdim, middle)


ENTRIES["median.default"] = lambda x: median(x.reshape(-1), 0)[0]
ENTRIES["nanmedian.default"] = lambda x: nanmedian(x.reshape(-1), 0)[0]


@replaces("mode")
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Pair:
    def end_of_longest_run(values: Tensor) -> Tensor:
        place = places(values, dim)
        is_start = values != _earlier(values, dim, 1)
        starts = _running(torch.maximum, where(is_start, place, 0), dim)
        return (place - starts).argmax(dim, keepdim=True)

    return _ranked(x, dim, keepdim, end_of_longest_run)


def _earlier(x: Tensor, dim: int, steps: int) -> Tensor:
    return x.index_select(dim, (torch.arange(x.shape[dim], device=x.device) - steps).clamp(min=0))


def _distances(x: Tensor, dim: int) -> list[int]:
    size = x.shape[dim] if x.dim() else 1
    return [2**n for n in range(max(size - 1, 0).bit_length() if is_fixed(size) else _DOUBLINGS)]


def _running(join: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: int) -> Tensor:
    for steps in _distances(x, dim):
        x = where(places(x, dim) >= steps, join(_earlier(x, dim, steps), x), x)
    return x.clone()


@replaces("cumprod")
def cumprod(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    if x.is_complex():
        return NotImplemented
    dtype = dtype or (x.dtype if x.is_floating_point() else torch.int64)
    wide = x.to(dtype).to(torch.float64 if dtype.is_floating_point else torch.int64)
    return _running(torch.mul, wide, dim).to(dtype)


@replaces("logcumsumexp", "_logcumsumexp")
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    return NotImplemented if x.is_complex() else _running(logaddexp, x.double(), dim).to(x.dtype)


def _running_best(beats: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: int) -> Pair:
    """Among equals, and among NaNs, the last wins."""
    best = torch.zeros_like(x, dtype=torch.int64) + (places(x, dim) if x.dim() else 0)
    for steps in _distances(x, dim):
        other = _earlier(x, dim, steps)
        wins = beats(other, x) | ((other != other) & (x == x))
        x, best = where(wins, other, x), where(wins, _earlier(best, dim, steps), best)
    return x.clone(), best


ENTRIES |= {"cummax": partial(_running_best, torch.gt), "cummin": partial(_running_best, torch.lt)}


@replaces("searchsorted")
def searchsorted(
    sequence: Tensor,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """By bisection, as PyTorch does, so that the two agree on a sequence that is not sorted."""
    sequence, values = promoted(sequence if sorter is None else sequence.gather(-1, sorter), values)
    wanted = values.reshape(-1) if sequence.dim() == 1 else values
    size, low = sequence.shape[-1], torch.zeros_like(wanted, dtype=torch.int64)
    high = low + size
    for _ in range(size.bit_length() if is_fixed(size) else _DOUBLINGS + 1):
        middle = (low + high) // 2
        there = sequence.gather(-1, where(middle < size, middle, 0))
        is_before = (there > wanted if right or side == "right" else there >= wanted) | (
            low >= high
        )
        low, high = where(is_before, low, middle + 1), where(is_before, middle, high)
    return low.reshape(values.shape).to(torch.int32 if out_int32 else torch.int64)


@replaces("bucketize")
def bucketize(values: Any, boundaries: Tensor, **options: Any) -> Tensor:
    return searchsorted(boundaries, values, **options)
