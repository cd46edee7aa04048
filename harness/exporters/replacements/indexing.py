"""Operators that pick, place or rearrange elements."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, where

from harness.exporters.internals.decomposing import base_of
from harness.exporters.replacements.common import along, entries, is_fixed, places

ENTRIES, replaces = entries()


@replaces("cat")
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """PyTorch passes over an empty vector, whatever the rank of the others."""
    kept = [t for t in tensors if not (t.dim() == 1 and is_fixed(len(t), most=0))]
    dtype = tensors[0].dtype
    for tensor in tensors:
        dtype = torch.promote_types(dtype, tensor.dtype)
    return torch.cat([t.to(dtype) for t in kept], dim) if kept else tensors[0].to(dtype).clone()


@replaces("copy")
def copy(target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    """The translation does not broadcast."""
    return source.to(target.dtype).expand(target.shape).clone()


@replaces("index_put", "_unsafe_index_put")
def index_put(x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> Any:
    """ScatterND takes no int32."""
    wide = [i.long() if i is not None and i.dtype == torch.int32 else i for i in indices]
    return torch.ops.aten.index_put(x, wide, values, accumulate)


@replaces("squeeze.dim", "squeeze.dims")
def squeeze(x: Tensor, dim: Any) -> Tensor:
    """Squeeze refuses an axis that is not 1. A dynamic one stays, as `torch.export` has assumed."""
    axes = {axis % max(x.dim(), 1) for axis in ([dim] if isinstance(dim, int) else dim)}
    gone = {axis for axis, size in enumerate(x.shape) if is_fixed(size) and size == 1} & axes
    return x.view([size for axis, size in enumerate(x.shape) if axis not in gone])


@replaces("roll")
def roll(x: Tensor, shifts: Any, dims: Any = ()) -> Tensor:
    if not dims:
        return roll(x.reshape(-1), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        x = x.index_select(
            dim, (torch.arange(size, device=x.device) - shift) % torch.sym_max(size, 1)
        )
    return x


def _offsets(like: Tensor, size: Sequence[int], stride: Sequence[int], start: Any) -> Tensor:
    offsets = like.new_full([1] * len(size), start, dtype=torch.int64)
    for axis, (count, step) in enumerate(zip(size, stride, strict=True)):
        offsets = offsets + along(count, axis, offsets) * step
    return offsets


@replaces("as_strided")
def as_strided(x: Tensor, size: Any, stride: Any, storage_offset: int | None = None) -> Tensor:
    """The offsets count in the storage, so a view needs the tensor that it is a view of."""
    whole = base_of(x)
    start = x.storage_offset() if storage_offset is None else storage_offset
    order = sorted(range(whole.dim()), key=lambda axis: -whole.stride()[axis])
    if whole.storage_offset() or not whole.permute(order).is_contiguous():
        return NotImplemented
    offsets = _offsets(x, size, stride, start)
    return whole.permute(order).reshape(-1).index_select(0, offsets.reshape(-1)).view(size)


def _written(x: Tensor, offsets: Tensor, values: Tensor, adds: bool = False) -> Tensor:
    write = torch.scatter_add if adds else torch.scatter
    return write(x.reshape(-1), 0, offsets.reshape(-1), values.to(x.dtype).reshape(-1)).view(
        x.shape
    )


@replaces("as_strided_scatter")
def as_strided_scatter(
    x: Tensor, source: Tensor, size: Any, stride: Any, storage_offset: int | None = None
) -> Tensor:
    if x.storage_offset() or not x.is_contiguous():
        return NotImplemented
    return _written(x, _offsets(x, size, stride, storage_offset or 0), source)


@replaces("diagonal_scatter")
def diagonal_scatter(
    x: Tensor, source: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    offsets = torch.arange(x.numel(), device=x.device).view(x.shape)
    return _written(x, offsets.diagonal(offset, dim1, dim2), source)


@replaces("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return _written(x, where(index < 0, index + x.numel(), index), source, accumulate)


@replaces("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1).index_select(0, mask.reshape(-1).nonzero().select(1, 0))


@replaces("nonzero_static")
def nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    if not x.dim():
        return NotImplemented
    is_set = (x != 0).reshape(-1)
    rank = is_set.long().cumsum(0) - 1
    blank = rank.new_full((size + 1,), -1)
    found = blank.scatter(0, where(is_set & (rank < size), rank, size), places(rank, 0))[:size]
    columns = [
        found // max(math.prod(x.shape[n + 1 :]), 1) % max(x.shape[n], 1) for n in range(x.dim())
    ]
    return where(found[:, None] < 0, fill_value, torch.stack(columns, 1))


@replaces("scatter_reduce")
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """ScatterElements has no mean, and always includes what was there."""
    if x.dtype == torch.bool or not x.dim() or not index.dim():
        return NotImplemented
    source = source[tuple(map(slice, index.shape))]
    ones = torch.ones_like(index)
    count = torch.zeros_like(x, dtype=torch.int64).scatter_add(dim, index, ones)
    start = x
    if not include_self:
        least, most = (-math.inf, math.inf) if x.is_floating_point() else _limits(x.dtype)
        start = torch.full_like(x, {"prod": 1, "amax": least, "amin": most}.get(reduce, 0))
    if reduce in ("sum", "mean"):
        result = start.scatter_add(dim, index, source)
    else:
        result = start.scatter_reduce(dim, index, source, reduce)
    if reduce == "mean":
        total = (count + int(include_self)).clamp(min=1).to(x.dtype)
        result = result / total if x.is_floating_point() else result // total
    return where(count > 0, result, x)


def _limits(dtype: torch.dtype) -> tuple[float, float]:
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max


@replaces("index_reduce")
def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    whole, source = (t if t.dim() else t.reshape(1) for t in (x, source))
    spread = index.long().reshape(places(source, dim).shape).expand(source.shape)
    result = scatter_reduce(whole, dim, spread, source, reduce, include_self=include_self)
    return result if result is NotImplemented else result.view(x.shape)


def _padded(fold: str, x: Tensor, padding: Sequence[int]) -> Tensor:
    """Pad refuses to cut more from one side than the other side had."""
    for axis, before, after in zip(range(-1, -4, -1), padding[::2], padding[1::2], strict=False):
        last = x.shape[axis] - 1
        wanted = torch.arange(last + 1 + before + after, device=x.device) - before
        inside = (
            wanted.clamp(0, last) if fold == "replicate" else last - (last - wanted.abs()).abs()
        )
        x = x.index_select(axis, inside)
    return x


@replaces("pad")
def pad(x: Tensor, padding: Sequence[int], mode: str = "constant", value: Any = None) -> Tensor:
    if x.is_complex() and mode == "constant" and not value:
        return torch.view_as_complex(torch.constant_pad_nd(torch.view_as_real(x), [0, 0, *padding]))
    return _padded(mode, x, padding) if mode in ("replicate", "reflect") else NotImplemented


ENTRIES["constant_pad_nd"] = lambda x, padding, value=0: pad(x, padding, "constant", value)


@replaces("_conj_physical", "conj_physical")
def conjugate(x: Tensor) -> Tensor:
    if not x.is_complex():
        return NotImplemented
    pairs = torch.view_as_real(x)
    return torch.view_as_complex(pairs * (1 - 2 * places(pairs, -1)).to(pairs.dtype))


@replaces("unsqueeze")
def unsqueeze(x: Tensor, dim: int) -> Tensor:
    """As for the complex rotary embeddings of Llama 4 and DeepSeek-V2."""
    if not x.is_complex():
        return NotImplemented
    pairs = torch.view_as_real(x)
    shape = [*pairs.shape]
    shape.insert(dim % pairs.dim(), 1)
    return torch.view_as_complex(pairs.reshape(shape))


@replaces("unique_consecutive")
def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    if dim is not None or not is_fixed(x.numel()) or not x.numel():
        return NotImplemented
    flat = x.reshape(-1)
    is_start = torch.cat([flat.new_ones(1, dtype=torch.bool), flat[1:] != flat[:-1]])
    starts = is_start.nonzero().select(1, 0)
    runs = is_start.long().cumsum(0) - 1
    counts = torch.zeros_like(starts).scatter_add(0, runs, torch.ones_like(runs))
    nothing = runs.new_zeros(0)
    inverse = runs.view(x.shape) if return_inverse else nothing
    return flat.index_select(0, starts), inverse, counts if return_counts else nothing
