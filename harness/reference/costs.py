"""What an input that is made up may cost. A value in it may become a size, or the end of a loop."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import torch
from torch.utils import _pytree

from harness.model import compat
from harness.model.behaviour import Work
from harness.model.inputs.call import Call

_LARGEST_SIZE = 2**20
_SPARE_OPERATORS = 20_000
_ALWAYS_AFFORDABLE = 2**22  # elements of one result
_GROWTH = 16  # times what the real inputs take
_LEAST_ROOM = 2**30  # bytes


def most_elements(work: Work, example: Call, calls: Sequence[Call]) -> float:
    """Of one result of an operator."""
    return max(_ALWAYS_AFFORDABLE, work.largest * max(_GROWTH, _growth(example, calls)))


def room_for(work: Work, example: Call, calls: Sequence[Call]) -> int:
    """The bytes that the file may take: far more than all of PyTorch's results together."""
    elements = max(work.elements_written, work.largest) * _growth(example, calls)
    return int(max(_LEAST_ROOM, _GROWTH * 4 * elements))


def _growth(example: Call, calls: Sequence[Call]) -> float:
    """Attention grows with the square of its input."""
    usual = example.tensors()
    pairs = ((t, usual[n]) for call in calls for n, t in call.tensors().items() if n in usual)
    return max([1.0, *(_extent(tensor) / _extent(given) for tensor, given in pairs)]) ** 2


def _extent(tensor: torch.Tensor) -> int:
    return math.prod(max(size, 1) for size in tensor.shape)


class WorkLimit(compat.OperatorHook):
    """Refuses an operator before it runs, if a loop has run on or its result would be huge."""

    def __init__(self, usual_operators: int, most_elements: float) -> None:
        super().__init__()
        self._left, self._most = 200 * usual_operators + _SPARE_OPERATORS, most_elements

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self._left -= 1
        if self._left < 0:
            raise OverflowError("it runs far longer than on the example")
        if compat.follows_values(operator) and any(map(_is_huge, args)):
            raise OverflowError("a huge integer would decide a size")
        if not getattr(operator, "is_view", True) and self._is_too_large(operator, args, kwargs):
            raise OverflowError("a result would be far larger than on the real inputs")
        return operator(*args, **kwargs)

    def _is_too_large(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> bool:
        leaves, structure = _pytree.tree_flatten((args, kwargs))
        if compat.short_name(operator) == "repeat_interleave" and len(args) == 1:
            with compat.without_hooks():
                return int(args[0].sum()) > self._most
        if math.prod(map(_most_factor, leaves)) <= self._most:
            return False
        if torch.Tag.pointwise in getattr(operator, "tags", ()):  # far quicker than its meta kernel
            shapes = (reversed(v.shape) for v in leaves if torch.is_tensor(v) and not v.is_nested)
            axes = zip_longest(*shapes, fillvalue=1)
            return math.prod(max(sizes) * all(sizes) for sizes in axes) > self._most
        key = operator, *((v.shape, v.dtype) if torch.is_tensor(v) else repr(v) for v in leaves)
        if key not in _sizes:
            if len(_sizes) > _MOST_REMEMBERED:
                _sizes.clear()
            with compat.without_hooks():
                _sizes[key] = _elements_of(operator, *structure.unflatten([*map(_on_meta, leaves)]))
        return _sizes[key] > self._most


_MOST_REMEMBERED = 10**4
_sizes: dict[tuple[Any, ...], int] = {}  # by operator and arguments; finding one takes a while


def _most_factor(leaf: Any) -> float:
    """By which an argument can enlarge a result. A number may be the size of several axes."""
    if isinstance(leaf, torch.Tensor):
        return float(min(_extent(leaf), 2**60)) if not leaf.is_nested else 1.0
    is_number = type(leaf) in (int, float) and leaf and math.isfinite(leaf)
    return min(max(abs(leaf), 1 / abs(leaf)), 1e30) ** 2 if is_number else 1.0


def _on_meta(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor) and not leaf.is_nested:
        return torch.empty(leaf.shape, dtype=leaf.dtype, device="meta")
    return torch.device("meta") if isinstance(leaf, torch.device) else leaf


def _elements_of(operator: Any, args: Any, kwargs: dict[str, Any]) -> int:
    """0 if the shapes alone do not tell."""
    with suppress(Exception), torch.device("meta"):
        results = _pytree.tree_leaves(operator(*args, **kwargs))
        return max(result.numel() for result in results if torch.is_tensor(result))
    return 0


def _is_huge(value: object) -> bool:
    if not isinstance(value, torch.Tensor) or value.dtype not in (torch.int32, torch.int64):
        return False
    with compat.without_hooks():
        return bool((value.abs() > _LARGEST_SIZE).any())
