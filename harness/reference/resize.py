"""The given inputs at other sizes of their dynamic axes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from harness.model.inputs.axes import Axis, Sizes, sizes_in
from harness.model.inputs.call import Call
from harness.verdict.constants import MASK_MAGNITUDE


def other_sizes(symbol: str, axes: Sequence[Axis], call: Call) -> Iterator[Sizes]:
    """Second sizes for `symbol`, best first, for the eager model to accept or refuse.

    The axis is first moved alone. A model may tie it to others in a way that the names do not
    show (a mask as long as past plus present), so then it is moved with them.
    """
    current = sizes_in(axes, call)
    size = current[symbol]
    equals = [other for other in current if current[other] == size]
    pairs = [[symbol, other] for other in current if other != symbol]
    groups = dict.fromkeys(frozenset(group) for group in ([symbol], equals, *pairs, current))

    # Growth shows more than shrinking, and a size that no other axis has shows a mix-up of axes.
    in_use = {dim for tensor in call.tensors().values() for dim in tensor.shape}
    near = sorted((3, 1, 2, 4), key=lambda delta: size + delta in in_use)
    next_square = (math.isqrt(size) + 1) ** 2 - size
    deltas = dict.fromkeys((*near, 8, 16, 32, size, next_square, -1, -2, -(size // 2)))
    for group in groups:
        for delta in deltas:
            sizes = {name: current[name] + delta for name in current if name in group}
            moved = [axis for axis in axes if axis.symbol in sizes]
            if delta and all(max(a.low, 1) <= sizes[a.symbol] <= a.high for a in moved):
                yield sizes


def resize(call: Call, axes: Sequence[Axis], sizes: Sizes, seed: int) -> Call:
    """Stretch each input, which keeps ids valid, offsets sorted and padding at its end."""
    generator = torch.Generator().manual_seed(seed)
    resized: dict[str, torch.Tensor] = {}
    shared: dict[object, torch.Tensor] = {}
    for name, tensor in call.tensors().items():
        moves = {
            a.index: a.size_at(sizes[a.symbol])
            for a in axes
            if a.input == name and a.symbol in sizes
        }
        if moves:
            identity = (id(tensor), *moves.items())
            if identity not in shared:
                shared[identity] = _resize_tensor(tensor.detach(), moves, generator)
            resized[name] = shared[identity]
    return call.with_leaves(resized)


def _resize_tensor(
    tensor: torch.Tensor, moves: dict[int, int], generator: torch.Generator
) -> torch.Tensor:
    if tensor.numel() == 0:
        shape = [moves.get(index, size) for index, size in enumerate(tensor.shape)]
        values = torch.rand(shape, generator=generator) * tensor.is_floating_point()
        return values.to(tensor.device, tensor.dtype)
    is_continuous = _is_continuous(tensor)
    for index, size in moves.items():
        picks = torch.arange(size) * tensor.shape[index] // size
        place: Any = (*[slice(None)] * index, picks.to(tensor.device))
        tensor = tensor[place].contiguous()  # index_select lacks some dtypes
    return _blend(tensor, generator) if is_continuous else tensor


def _is_continuous(tensor: torch.Tensor) -> bool:
    """Masks and whole numbers mean something exact, so they are only repeated."""
    if tensor.is_complex():
        return True
    if not tensor.is_floating_point():
        return False
    wide = tensor.double()
    has_fill = wide.min() <= -MASK_MAGNITUDE
    return bool(wide.isfinite().all() and (wide != wide.round()).any() and not has_fill)


def _blend(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Move each element part of the way to another: repeats would tie, and the range is kept."""
    flat = tensor.reshape(-1)
    flat = flat.float() if flat.element_size() == 1 else flat  # float8 has no arithmetic
    partners = flat[torch.randperm(flat.numel(), generator=generator).to(flat.device)]
    share = (torch.rand(flat.shape, generator=generator) / 4).to(flat.device, flat.dtype)
    return (flat + share * (partners - flat)).reshape(tensor.shape).to(tensor.dtype)
