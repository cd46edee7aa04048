"""What a rewritten statement calls. Its blocks are functions from the variables that they assign
to their new values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from harness.exporters.internals import features
from harness.model import compat

Block = Callable[..., tuple[Any, ...]]
UNSET = "a variable that has no value yet"


def values(variables: dict[str, Any], names: Iterable[str]) -> list[Any]:
    return [variables.get(name, UNSET) for name in names]


def is_open(*numbers: Any) -> bool:
    """Whether only the inputs of the graph can tell."""
    return any(isinstance(n, Tensor) or compat.has_symbols(n) for n in numbers)


def both(*tests: Callable[[], Any]) -> Any:
    result: Any = True
    for test in tests:
        if not is_open(value := test()) and not value:
            return False
        result = result if not is_open(value) else _flag(value) & result
    return result


def either(*tests: Callable[[], Any]) -> Any:
    return negated(both(*((lambda test=test: negated(test())) for test in tests)))


def negated(value: Any) -> Any:
    return ~_flag(value) if is_open(value) else not value


def _flag(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        return torch.scalar_tensor(value, dtype=torch.bool)
    return value.reshape(()).to(torch.bool)


def branch(test: Any, yes: Block, no: Block, start: Sequence[Any]) -> Any:
    """Both sides are computed, each on copies, and the test picks. They must agree in shape."""

    def pick(one: Any, other: Any) -> Any:
        if one is UNSET or other is UNSET or one is other:
            return other if one is UNSET else one
        if isinstance(one, tuple | list):
            picked = [*map(pick, one, other)]
            return type(one)(*picked) if hasattr(one, "_fields") else type(one)(picked)
        if isinstance(one, dict):
            return type(one)(**{key: pick(one[key], other[key]) for key in one})
        is_settled = not is_open(one, other) and one == other
        return one if is_settled else torch.where(_flag(test), one, other)

    return pick(
        *(side(*(v.clone() if torch.is_tensor(v) else v for v in start)) for side in (yes, no))
    )


@dataclass(frozen=True)
class Appended:
    """All that a loop has appended to a list, along the first axis."""

    items: Tensor


def joined(join: Callable[..., Tensor], parts: list[Any], dim: int = 0) -> Tensor:
    """`join` is `torch.stack` or `torch.cat`."""
    if not any(isinstance(part, Appended) for part in parts):
        return join(parts, dim)
    stacks = torch.cat([p.items if isinstance(p, Appended) else p[None] for p in parts])
    if join is torch.stack:
        return stacks.movedim(0, dim)
    dim %= stacks.dim() - 1
    return stacks.movedim(0, dim).flatten(dim, dim + 1)


def counted(bounds: Sequence[Any], body: Block, start: Sequence[Any], lists: int) -> list[Any]:
    """`body` takes the index first. Its last results are what it appends to so many `lists`."""
    carried = [place for place, value in enumerate(start) if torch.is_tensor(value)]

    def step(carry: list[Tensor], index: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        results = body(index, *_with(start, carried, carry))
        appended = [item.clone() for item in results[len(start) :]] or [index.clone()]
        return _fresh(results[place] for place in carried), appended

    first = _fresh(start[place] for place in carried)
    last, stacks = features.scan(step, first, torch.arange(*bounds))
    return [*_with(start, carried, last), *map(Appended, stacks[:lists])]


def repeated(test: Callable[..., Any], body: Block, start: Sequence[Any]) -> list[Any]:
    start = [torch.tensor(value) if type(value) in (int, float) else value for value in start]
    carried = [place for place, value in enumerate(start) if torch.is_tensor(value)]

    def goes_on(*carry: Tensor) -> Tensor:
        return _flag(test(*_with(start, carried, carry))).clone()

    def step(*carry: Tensor) -> tuple[Tensor, ...]:
        results = body(*_with(start, carried, carry))
        return tuple(_fresh(results[place] for place in carried))

    last = torch.while_loop(goes_on, step, tuple(_fresh(start[place] for place in carried)))
    return _with(start, carried, last)


def _with(start: Sequence[Any], places: Sequence[int], new: Sequence[Any]) -> list[Any]:
    return [new[places.index(n)] if n in places else value for n, value in enumerate(start)]


def _fresh(tensors: Iterable[Tensor]) -> list[Tensor]:
    """A loop's results may share no memory, and must keep their strides."""
    return [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]


def taken(whole: Tensor, before: tuple[Any, ...], index: Tensor, after: tuple[Any, ...]) -> Tensor:
    """`whole[*before, index, *after]`, with no number read from the index."""
    axis = _axis(whole, before, after)
    return whole.index_select(axis, index[None])[(*before, 0, *after)]


def put(
    whole: Tensor, before: tuple[Any, ...], index: Tensor, after: tuple[Any, ...], value: Any
) -> Tensor:
    """A copy with `value` at that place."""
    axis = _axis(whole, before, after)
    part = whole.index_select(axis, index[None])
    part[(*before, 0, *after)] = value
    places = torch.arange(whole.shape[axis], device=whole.device)
    return torch.where((places == index).reshape(-1, *[1] * (whole.dim() - axis - 1)), part, whole)


def _axis(whole: Tensor, before: tuple[Any, ...], after: tuple[Any, ...]) -> int:
    if any(key is Ellipsis for key in before):
        return whole.dim() - 1 - sum(key is not None for key in after)
    return sum(key is not None for key in before)
