"""What one eager run reaches: rows of weights, and the sides of each decision in the model."""

import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from harness.core.arrays import Array
from harness.model import compat
from harness.model.slots import is_dense

Kind = Literal["branch", "number", "test", "choice"]

_ABOVE = {"gt", "ge", "greater", "greater_equal"}
_BELOW = {"lt", "le", "less", "less_equal"}
_CLAMPS = {
    "clamp": ("min", "max"),
    "clip": ("min", "max"),
    "clamp_min": ("min",),
    "clamp_max": ("max",),
    "hardtanh": ("min_val", "max_val"),
    "relu6": (),
}
_GUARDS = {"nan_to_num", "isnan", "isinf", "isfinite", "nansum", "nanmean", "nanmedian"}
_COUNTS = {"arange", "cumsum"}
_TO_PYTHON = {"bool", "item", "int", "float", "tolist", "equal", "allclose", "is_nonzero"}
_LEAVING = {"tolist", "numpy", "array"}
_CHOICES = {"argmax", "argmin", "topk", "max", "min"}
_LOOKUPS = {"embedding", "embedding_bag", "getitem", "index_select", "gather", "cat"}
_CASTS = {"to", "double", "type", "as_tensor", "tensor"}
_SIZE_READERS = {"get", "size", "len", "numel"}  # `get` is any property, such as `shape`
_EPSILON = 1e-7  # below it, an added number shows only where the rest is nearly zero
_MOST_CHOICES = 256
_MOST_CONSTANTS = 8
NOT_THE_MODELS = tuple(
    f"{p}{os.sep}" for p in (Path(torch.__file__).parent, Path(__file__).parents[1])
)


class Site(NamedTuple):
    """A decision that depends on the inputs.

    Python takes a `branch` on a tensor, or takes a `number` from one that it may compare with a
    `constant` of its code. A `test` compares, clamps or adds an epsilon, and a `choice` picks among
    `sides`. `turn` counts the earlier tests and choices of this call on the same line.
    """

    kind: Kind
    file: str
    line: int
    constant: float | None = None
    turn: int = 0
    sides: int = 2

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


Side = tuple[Site, int]


@dataclass
class Trace:
    """`rows` marks, by weight, those that were computed with. `transformed` names the weights that
    the model computes from before any input is involved, so that an exporter may fold them.
    `widens` says that a function was asked for float64 results of narrower operands. `lengths` are
    the numbers in code that reads the size of a tensor, which it may compare that with.
    `reads_values` says that a tensor left PyTorch, where its values may become sizes. `guards`
    has, for each test for NaN or infinity, how many it met. `counted` are the lengths along which
    the model counts positions, and `spans` the numbers that it holds those against, as a window."""

    rows: dict[str, Array] = field(default_factory=dict)
    sides: set[Side] = field(default_factory=set)
    transformed: set[str] = field(default_factory=set)
    widens: bool = False
    lengths: set[float] = field(default_factory=set)
    reads_values: bool = False
    guards: set[int] = field(default_factory=set)
    counted: set[int] = field(default_factory=set)
    spans: set[int] = field(default_factory=set)

    def add(self, other: "Trace") -> None:
        self.rows |= {name: rows | self.rows.get(name, False) for name, rows in other.rows.items()}
        self.sides |= other.sides

    def missing(self) -> list[Side]:
        sites = sorted({site for site, _ in self.sides}, key=str)
        return [(s, side) for s in sites for side in range(s.sides) if (s, side) not in self.sides]


class Tracer(TorchFunctionMode):
    """If it `keeps_gaps`, `gaps` has for each site how far each element is on side 1, or for a
    choice how far each alternative on the last axis is from being picked."""

    def __init__(self, keeps_gaps: bool = False) -> None:
        super().__init__()
        self.trace, self._keeps_gaps = Trace(), keeps_gaps
        self.gaps: dict[Site, Tensor] = {}
        self._positions: set[int] = set()
        self._size_readers: set[CodeType] = set()

    def start(
        self, weights: Mapping[str, Tensor], inputs: Iterable[Tensor], is_dynamic: bool
    ) -> None:
        """Before each call. `inputs` are all the tensors that differ from call to call."""
        self._weights: dict[int, list[tuple[str, Tensor]]] = {}
        for name, tensor in weights.items():
            self._weights.setdefault(compat.storage_id(tensor), []).append((name, tensor))
        self._live = {compat.storage_id(tensor) for tensor in inputs if is_dense(tensor)}
        self._is_dynamic, self._turns = is_dynamic, Counter[tuple[str, int]]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "").strip("_")
        if name in _SIZE_READERS:
            if self._is_dynamic and (code := sys._getframe(1).f_code) not in self._size_readers:
                self._size_readers.add(code)
                self.trace.lengths.update(_constants(sys._getframe(1)))
            return func(*args, **kwargs)
        given = _tensors([*args, *kwargs.values()])
        storages = list(map(compat.storage_id, given))
        is_live = not self._live.isdisjoint(storages) or (name == "arange" and self._is_dynamic)
        if is_live and name in _CLAMPS:  # first, since it may work in place
            bounds = dict(zip(_CLAMPS[name], args[1:], strict=False)) | kwargs
            for bound in [*map(bounds.get, _CLAMPS[name])] or [6]:
                self._test(given[0], bound, 1)
        if is_live and name in ("add", "radd", "iadd") and len(given) == 1 and len(args) == 2:
            added = args[args[0] is given[0]]
            if type(added) is float and 0 < added < _EPSILON and given[0].is_floating_point():
                self._test(given[0].abs(), added, 1)
        is_guard = name in _GUARDS or (name == "ne" and len(given) == 2 and given[0] is given[1])
        if is_live and is_guard and given[0].is_floating_point():
            self.trace.guards.add(int((~given[0].double().isfinite()).sum()))
        result = func(*args, **kwargs)
        made = _tensors([args[0] if name == "setitem" else result])
        for storage in map(compat.storage_id, made):
            (self._live.add if is_live else self._live.discard)(storage)
        if self._is_dynamic and made:
            self._note_positions(name, [*args, *kwargs.values()], storages, made[0])
        if is_live and given:
            self.trace.reads_values |= name in _LEAVING
            self._decide(name, args, kwargs, result)
        if (
            kwargs.get("dtype") == torch.float64
            and name not in _CASTS
            and not name.endswith("like")
        ):
            self.trace.widens |= any(t.is_floating_point() and t.element_size() < 8 for t in given)
        for tensor, storage in zip(given, storages, strict=True):
            is_view = made and all(compat.storage_id(other) == storage for other in made)
            for weight, whole in self._weights.get(storage, ()) if made and not is_view else ():
                rows = self.trace.rows.setdefault(weight, np.zeros(rows_of(whole)[0], bool))
                if any(other.numel() for other in made):
                    rows[_rows_read(name, args, tensor, whole)] = True
                if not is_live and name not in _LOOKUPS:
                    self.trace.transformed.add(weight)
        return result

    def _note_positions(self, name: str, args: list[Any], read: list[int], made: Tensor) -> None:
        is_whole = not (made.is_floating_point() or made.is_complex())
        counts = name in ("triu", "tril") or (name in _COUNTS and (is_whole or name == "arange"))
        if counts:
            self.trace.counted.update(made.shape[-1:])
        is_position = counts or (is_whole and not self._positions.isdisjoint(read))
        (self._positions.add if is_position else self._positions.discard)(compat.storage_id(made))
        if is_position and name not in _COUNTS and compat.storage_id(made) not in read:
            self.trace.spans.update(abs(number) for number in args if type(number) is int)

    def _decide(self, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        if name in _ABOVE | _BELOW and len(args) == 2:
            self._test(args[0], args[1], 1 if name in _ABOVE else -1, result)
        elif name in ("eq", "ne") and len(args) == 2 and type(args[1]) is int:
            if not args[0].is_floating_point():
                self._test(args[0], args[1], 1, result if name == "eq" else ~result)
        elif name in _TO_PYTHON and isinstance(result, bool):
            if not sys._getframe(2).f_code.co_filename.startswith(NOT_THE_MODELS):
                self.trace.sides.add((self._site("branch"), int(result)))
        elif name in _TO_PYTHON and isinstance(result, int | float):
            for constant in _constants(sys._getframe(2)):
                site = self._site("number", constant)
                self._note(site, [int(result > constant)], lambda c=constant: args[0].double() - c)
        elif name in _CHOICES and args[0].is_floating_point():
            self._choice(name, args, kwargs, result)

    def _test(self, left: Any, right: Any, sign: int, holds: Tensor | None = None) -> None:
        if not (is_dense(left) and left.numel() and isinstance(right, Tensor | int | float)):
            return
        if not isinstance(holds, Tensor):
            holds = left > right
        is_fixed = not isinstance(right, Tensor) or (
            right.numel() == 1 and compat.storage_id(right) not in self._live
        )
        constant = float(right) if is_fixed else None
        if constant is None or math.isfinite(constant):
            sides = [side for side, seen in enumerate((not holds.all(), holds.any())) if seen]
            other = right.double() if isinstance(right, Tensor) else right
            self._note(self._site("test", constant), sides, lambda: sign * (left.double() - other))

    def _choice(self, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        picks = result if name.startswith("arg") else getattr(result, "indices", None)
        rest = args[2:] if name == "topk" else args[1:]
        dim = kwargs.get("dim", rest[0] if rest else -1 if name == "topk" else None)
        if isinstance(picks, Tensor) and type(dim) is int and args[0].dim() and picks.numel():
            scores = args[0].movedim(dim, -1)
            scores = -scores if "min" in name or kwargs.get("largest") is False else scores
            if 1 < scores.shape[-1] <= _MOST_CHOICES:
                count = picks.shape[dim] if name == "topk" else 1
                site = self._site("choice")._replace(sides=scores.shape[-1])
                sides = picks.unique().tolist()
                self._note(site, sides, lambda: scores - scores.topk(count).values[..., -1:])

    def _note(self, site: Site, sides: list[int], gap: Callable[..., Tensor]) -> None:
        self.trace.sides.update((site, side) for side in sides)
        if self._keeps_gaps:
            self.gaps[site] = gap()

    def _site(self, kind: Kind, constant: float | None = None) -> Site:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith(NOT_THE_MODELS):
            frame = frame.f_back
        place = frame.f_code.co_filename, frame.f_lineno
        if kind in ("branch", "number"):
            return Site(kind, *place, constant)
        self._turns[place] += 1
        return Site(kind, *place, constant, self._turns[place] - 1)


def rows_of(weight: Tensor) -> tuple[int, int]:
    """The number of its rows, along the first axis that has several, and their stride."""
    axes = zip(weight.shape, weight.stride(), strict=True)
    return next(((size, stride) for size, stride in axes if size > 1), (1, 1))


def _rows_read(name: str, args: Any, view: Tensor, weight: Tensor) -> Any:
    count, stride = rows_of(weight)
    index = None
    if view.shape == weight.shape and view.shape[:1] == (count,):
        if name.startswith("embedding"):
            index = next((a for a in args[:2] if isinstance(a, Tensor) and a is not view), None)
        elif name == "getitem" and args[0] is view:
            index = args[1][0] if isinstance(args[1], tuple) else args[1]
        elif name == "index_select" and args[1:2] == (0,) and len(args) > 2:
            index = args[2]
    if isinstance(index, Tensor) and index.dtype in (torch.int32, torch.int64):
        return index.flatten().cpu().numpy()
    if view.numel() >= weight.numel() or not weight.is_contiguous():
        return slice(None)
    start = view.storage_offset() - weight.storage_offset()
    reach = sum((size - 1) * step for size, step in zip(view.shape, view.stride(), strict=True))
    return slice(max(start, 0) // stride, max(start + reach + stride, 0) // stride)


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    flat = (item for v in values for item in (v if isinstance(v, tuple | list) else (v,)))
    return [value for value in flat if is_dense(value)]


def _constants(frame: FrameType) -> list[float]:
    """The numbers that a function's code spells out, or reads from its module or its globals."""
    code, owner = frame.f_code, frame.f_locals.get("self")
    if code.co_filename.startswith(NOT_THE_MODELS):
        return []
    own = getattr(owner, "__dict__", {})
    homes = own, getattr(own.get("config"), "__dict__", {}), vars(type(owner)), frame.f_globals
    values: list[Any] = [
        *code.co_consts,
        *(home.get(name) for name in code.co_names for home in homes),
    ]
    numbers = {float(v) for v in values if type(v) in (int, float) and math.isfinite(v)}
    return sorted(numbers, key=abs)[-_MOST_CONSTANTS:]
