"""Programs of 2 to 30 operators. Each step is run as it is drawn, and stays only if that works."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.sources.programs.cutting import needed
from harness.sources.programs.drawn.drawing import ProgramBuilder
from harness.sources.programs.program import Program

_FEWEST, _MOST, _LARGEST, _LARGEST_VALUE = 2, 30, 2000, 1e4
_SIZES = 1, 2, 2, 3, 3, 4, 5, 6
_DTYPES = (torch.float32,) * 8 + (torch.int64, torch.int32, torch.float64, torch.float16)


class Pool(ProgramBuilder):
    """It also draws from the tensors that the program has so far."""

    tensors: list[Tensor]

    def other(self, x: Tensor) -> Tensor:
        """One that broadcasts with `x`: an earlier result, a weight used before, or a new one."""
        alike = [t for t in self.tensors if t.shape == x.shape[x.dim() - t.dim() :]]
        if alike and self.random() < 0.6:
            return self.choice(alike)
        shape = [self.any_of(n, n, 1) for n in x.shape][self.randint(0, x.dim()) :]
        self.tensors.insert(0, self.any_of(self.input, self.weight)(*shape))
        return self.tensors[0]

    def operand(self, x: Tensor) -> Any:
        return self.other(x) if self.random() < 0.6 else self.number()

    def number(self) -> Any:
        return self.any_of(0, 1, -1, 2, 3, 0.0, 1.0, 0.5, -1.5)

    def flag(self) -> bool:
        return self.any_of(False, True)

    def span(self) -> slice:
        ends = None, None, 0, 1, 2, -1, -2, 9, -9
        return slice(self.choice(ends), self.choice(ends), self.any_of(None, None, 2))

    def place(self, x: Tensor) -> tuple[Any, ...]:
        def item(size: int) -> Any:
            kind = self.any_of("all", "span", "span", "one", "some", "new")
            if kind == "some":
                return self.indices(size, self.randint(1, size))
            plain = {"all": slice(None), "span": self.span(), "new": None}
            return plain.get(kind, self.randrange(-size, size))

        return tuple(item(size) for size in x.shape[: self.randint(1, x.dim())])

    def mask(self, x: Tensor) -> Tensor:
        return self.input(*x.shape[self.randrange(x.dim()) :], dtype=torch.bool)

    def method(self, x: Tensor, names: str) -> Any:
        return getattr(x, self.choice(names.split()))


def _assign(d: Pool, x: Tensor) -> Tensor:
    place = d.any_of(d.place, d.place, d.mask)(x)
    with d.tape.paused():
        part = x[place]
    x[place] = d.operand(part)
    return x


def _at_indices(d: Pool, x: Tensor) -> Tensor:
    axis = d.axis(x)
    indices = d.indices(x.shape[axis], d.randint(1, x.shape[axis]))
    source = x.index_select(axis, indices) * 2
    return d.method(x, "index_add index_copy index_add_ index_copy_")(axis, indices, source)


def _product(d: Pool, x: Tensor) -> Tensor:
    weight = next((t for t in d.tensors if t.dim() == 2 and t.shape[1] == x.shape[-1]), None)
    if weight is None or d.flag():
        d.tensors.insert(0, weight := d.weight(d.choice(_SIZES), x.shape[-1]))
    return d.any_of(F.linear, lambda a, b: a @ b.t())(x, weight)


Move = Callable[[Pool, Tensor], Any]
_ARITHMETIC: list[Move] = [
    lambda d, x: d.method(x, "add sub mul add mul")(d.operand(x)),
    lambda d, x: d.method(x, "maximum minimum")(d.other(x)),
    lambda d, x: x.div(d.any_of(1, 2, -3, 0.5), rounding_mode=d.any_of(None, "floor", "trunc")),
    lambda d, x: d.method(x, "remainder fmod pow")(d.any_of(1, 2, 3)),
    lambda d, x: d.method(x, "neg abs relu tanh sigmoid sign floor round square sin erf")(),
    lambda d, x: d.any_of(F.gelu, F.silu, F.hardswish, F.relu6, F.leaky_relu, F.softplus)(x),
    lambda d, x: x.clamp(d.any_of(None, d.number()), d.number()),
    lambda d, x: d.number() - x,
    lambda d, x: torch.where(d.method(x, "gt le eq ne")(d.operand(x)), x, d.operand(x)),
    lambda d, x: x.masked_fill(d.mask(x), d.number()),
]
_TYPES: list[Move] = [
    lambda d, x: d.method(x, "float double long int bool half")(),
    lambda d, x: d.method(x, "gt lt ge eq ne")(d.operand(x)),
    lambda d, x: d.method(x, "logical_and logical_or logical_xor type_as")(d.other(x)),
    lambda d, x: d.method(x, "logical_not bitwise_not")(),
    lambda d, x: torch.full_like(x, d.number()),
]
_VIEWS: list[Move] = [
    lambda d, x: x.permute(d.order(x)),
    lambda d, x: x.transpose(d.axis(x), d.axis(x)),
    lambda d, x: d.method(x, "unsqueeze squeeze flatten")(d.axis(x)),
    lambda d, x: x[d.place(x)],
    lambda d, x: x[d.place(x)],
    lambda d, x: x.reshape(d.any_of((-1,), (d.size(x, 0), -1), (-1, 1, d.size(x, -1)))),
    lambda d, x: x.unsqueeze(0).expand(d.any_of(1, 2), *[-1] * x.dim()).clone(),
    lambda d, x: d.choice(d.method(x, "split chunk tensor_split")(d.randint(1, 3), d.axis(x))),
    lambda d, x: d.choice(x.unbind(d.axis(x))),
    lambda d, x: x.diagonal(d.randint(-1, 1), d.axis(x), d.axis(x)),
    lambda d, x: x.narrow(d.axis(x), d.any_of(0, 1, -1, -2), d.randint(1, 2)),
    lambda d, x: x.unfold(d.axis(x), 2, 2),
    lambda d, x: d.method(x, "clone contiguous detach")(),
]
_MOVING: list[Move] = [
    lambda d, x: d.any_of(torch.cat, torch.stack)([x, d.other(x).expand_as(x)], d.axis(x)),
    lambda d, x: x.flip(d.axis(x)),
    lambda d, x: x.roll(d.randint(-7, 7), d.any_of((), d.axis(x))),
    lambda d, x: x.repeat([d.randint(1, 2) for _ in range(x.dim() + d.flag())]),
    lambda d, x: x.repeat_interleave(d.randint(1, 2), d.axis(x)),
    lambda d, x: F.pad(x, [d.randint(-1, 2) for _ in range(2)], value=d.any_of(0, 1)),
    lambda d, x: d.method(x, "tril triu")(d.randint(-1, 1)),
    lambda d, x: x.sort(d.axis(x), d.flag()).values,
]
_REDUCING: list[Move] = [
    lambda d, x: d.method(x, "sum mean amax amin prod logsumexp any all")(d.axis(x), d.flag()),
    lambda d, x: d.method(x, "sum mean max min")(),
    lambda d, x: d.method(x, "cumsum softmax log_softmax")(d.axis(x)),
    lambda d, x: x.var(d.axis(x), correction=0, keepdim=d.flag()),
    lambda d, x: F.layer_norm(x, x.shape[d.axis(x) :]),
    _product,
    _product,
]
_WRITES: list[Move] = [
    _assign,
    _assign,
    _at_indices,
    lambda d, x: d.method(x, "add_ mul_ sub_")(d.operand(x)),
    lambda d, x: d.method(x, "relu_ neg_ zero_ abs_")(),
    lambda d, x: x.copy_(d.other(x)),
    lambda d, x: x.fill_(d.number()),
    lambda d, x: x.masked_fill_(d.mask(x), d.number()),
    lambda d, x: d.buffer(*x.shape, dtype=x.dtype).add_(x),
]
_SIZES_AS_VALUES: list[Move] = [
    lambda d, x: d.method(x, "mul add div")(d.size(x, d.axis(x))),
    lambda d, x: x + torch.arange(d.size(x, -1)),
    lambda d, x: x.new_ones(d.size(x, 0), 2),
    lambda d, x: torch.eye(d.size(x, 0), d.size(x, -1)),
    lambda d, x: x[d.mask(x)],
]
FAMILIES = {
    "arithmetic": _ARITHMETIC,
    "types": _ARITHMETIC + _TYPES * 2,
    "views": _VIEWS + _MOVING,
    "writes": _VIEWS + _WRITES * 2,
    "reductions": _ARITHMETIC + _REDUCING * 2 + _VIEWS,
    "sizes": _VIEWS + _MOVING + _SIZES_AS_VALUES * 3,
    "all": _ARITHMETIC + _TYPES + _VIEWS + _MOVING + _REDUCING + _WRITES + _SIZES_AS_VALUES,
}


def generate(
    draw: ProgramBuilder, family: str, is_first: bool, length: int | None = None
) -> Program | None:
    pool = Pool(str(draw.random()))
    pool.dtype = torch.float32 if is_first else pool.choice(_DTYPES)
    length, tape = length or round(pool.triangular(_FEWEST, _MOST, 5)), pool.tape
    with tape:
        given = pool.input(*pool.choices(_SIZES, k=pool.randint(1, 4)))
        pool.tensors = [given.clone()]  # which may be written to
        results = [*pool.tensors]
        for _ in range(length * 4):
            if len(tape.steps) >= length:
                break
            x = results[-1] if pool.random() < 0.7 else pool.choice(results)
            with suppress(RuntimeError, IndexError, ValueError, TypeError):
                result = pool.choice(FAMILIES[family])(pool, x)
                with tape.paused():
                    if _is_tame(result):
                        results.append(result)
                        pool.tensors.append(result)
    read = {name for step in tape.steps for name in step.reads}
    ends = [result for result in results if tape.name_of(result) not in read]
    whole = tape.program([*ends, *pool.sample(results, min(2, len(results)))])
    program = needed(whole, max(length, _MOST))
    if not program or len(program.steps) < _FEWEST:
        return None
    is_dynamic = family == "sizes" or pool.random() < 0.4
    return pool.with_dynamic_axes(program, [[*program.example]]) if is_dynamic else program


def _is_tame(tensor: Tensor) -> bool:
    return 0 < tensor.numel() <= _LARGEST and bool((tensor.double().abs() < _LARGEST_VALUE).all())
