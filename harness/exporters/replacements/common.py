"""What the replacements share."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

Entries = dict[str, Callable[..., Any]]
F = TypeVar("F", bound=Callable[..., Any])


def entries() -> tuple[Entries, Callable[..., Callable[[F], F]]]:
    """A table, and the decorator that files a function under some operators' names in it."""
    table: Entries = {}

    def replaces(*names: str) -> Callable[[F], F]:
        def file(function: F) -> F:
            table.update(dict.fromkeys(names, function))
            return function

        return file

    return table, replaces


def promoted(*operands: Any, to_float: bool = False) -> list[Tensor]:
    """As tensors of the dtype in which PyTorch computes with them."""
    like = next(operand for operand in operands if isinstance(operand, Tensor))
    dtype = torch.result_type(*operands) if len(operands) == 2 else like.dtype
    if to_float and not (dtype.is_floating_point or dtype.is_complex):
        dtype = torch.get_default_dtype()
    return [
        x.to(dtype) if isinstance(x, Tensor) else like.new_full((), x, dtype=dtype)
        for x in operands
    ]


def in_float64(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a function of real numbers, whose formula then has digits to lose."""

    @functools.wraps(function)
    def wide(*operands: Any) -> Any:
        tensors = promoted(*operands, to_float=True)
        if tensors[0].is_complex():
            return NotImplemented
        return function(*(tensor.double() for tensor in tensors)).to(tensors[0].dtype)

    return wide


def along(count: Any, dim: int, like: Tensor) -> Tensor:
    """0 to `count` on that axis, in a shape that broadcasts with `like`."""
    shape = [1] * like.dim()
    shape[dim] = count
    return torch.arange(count, device=like.device).reshape(shape)


def places(tensor: Tensor, dim: int) -> Tensor:
    return along(tensor.shape[dim], dim, tensor)


def is_fixed(*sizes: Any, most: float = float("inf")) -> bool:
    """Whether a loop over these sizes can be written out."""
    return all(isinstance(size, int) and size <= most for size in sizes)


def any_of(flags: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    return flags.to(torch.int64).sum(dim, keepdim) > 0
