"""Ways to fill a tensor, by the kind of input. A lower rank is tried earlier."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.core.arrays import Array
from harness.reference.generate.profile import Profile

GIVEN, LIKE = "as given", "like the example"


class Brush:
    """Draws arrays of one shape for one input."""

    def __init__(self, profile: Profile, shape: tuple[int, ...], rng: np.random.Generator) -> None:
        self.profile, self.shape, self.rng = profile, shape, rng
        values = profile.values if profile.values.size else np.zeros(1)
        self.low, self.high, self._values = values.min(), values.max(), values
        self.magnitude = profile.magnitude

    def pick(self, choices: Any) -> Array:
        return np.asarray(self.rng.choice(np.asarray(choices), self.shape))

    def uniform(self, low: float, high: float) -> Array:
        return np.asarray(self.rng.uniform(low, high, self.shape))

    def whole(self, low: float, high: float) -> Array:
        low, high = (int(min(max(bound, -(2**62)), 2**62)) for bound in (low, high))
        return np.asarray(self.rng.integers(low, high, self.shape, endpoint=True))

    def like(self) -> Array:
        """Within the example's range. A constant example shows no range, so it gets one."""
        if self.profile.kind == "integer":
            return self.whole(self.low, max(self.high, self.low + 1))
        if self.low == self.high:
            return self.uniform(-1 if self.low <= 0 else 0, 1) * self.magnitude * 2
        near, far = self.pick(self._values), self.pick(self._values)
        mixed = near + self.uniform(0, 0.25) * (far - near)
        return mixed.round() if (self._values[:64] % 1 == 0).all() else mixed

    def signed(self) -> Array:
        return self.uniform(-1, 1) * self.uniform(0.2, 1) * self.magnitude

    def few(self, count: int) -> Array:
        """Only `count` different values."""
        values = self.like().ravel()
        return self.pick(values[:count]) if values.size else values.reshape(self.shape)

    def steps(self, step: float, top: float) -> Array:
        return self.whole(-top / step, top / step) * step

    def some(self, values: Any, among: Array | None = None) -> Array:
        """`values` at about a third of the positions, and at one at least."""
        where = np.asarray(self.rng.random(self.shape) < 0.3)
        if where.size:
            where.flat[self.rng.integers(where.size)] = True
        return np.where(where, values, self.like() if among is None else among)

    def row(self, value: float, axis: int = -1, among: Array | None = None) -> Array:
        """One whole line along `axis`."""
        array = np.array(self.like() if among is None else among, np.float64)
        if array.size and array.ndim:
            lines = np.moveaxis(array, max(-array.ndim, min(axis, array.ndim - 1)), -1)
            lines[tuple(self.rng.integers(size) for size in lines.shape[:-1])] = value
        return array if array.ndim else np.asarray(value)

    def slab(self, value: float) -> Array:
        """One whole item of the first axis."""
        array = np.array(self.like(), np.float64)
        if array.size and array.ndim:
            array[self.rng.integers(len(array))] = value
        return array

    def own_numbers(self) -> Array:
        """Numbers that the model itself uses, such as a threshold or a padding index."""
        usable = [
            n for n in self.profile.scalars if n * 2 % 1 == 0 and abs(n) <= self.profile.reach
        ]
        chosen = self.rng.permutation(usable or [0])[: 1 if self.profile.kind == "integer" else 4]
        return self.some(self.pick(chosen))

    def edges(self) -> Array:
        low, high = self.profile.bounds
        ends = low if math.isfinite(low) else self.low, high if math.isfinite(high) else self.high
        return self.some(self.pick(ends), self.spread())

    def spread(self) -> Array:
        low, high = self.profile.bounds
        if not math.isfinite(high - low):
            return self.like()
        return (self.whole if self.profile.kind == "integer" else self.uniform)(low, high)

    def states(self, is_on: Any) -> Array:
        return np.where(np.broadcast_to(is_on, self.shape), self.profile.on, self.profile.off)

    def padded(self, side: int) -> Array:
        """Each row keeps at least one position, and the first row loses at least one."""
        if not self.shape or not math.prod(self.shape):
            return self.states(True)
        width = self.shape[-1]
        kept = self.rng.integers(1, width, (*self.shape[:-1], 1), endpoint=True)
        kept.flat[0] = min(kept.flat[0], max(width - 1, 1))
        return self.states(np.arange(width)[::side] < kept)

    def scattered(self) -> Array:
        keys = self.uniform(0, 1)
        is_best = keys == keys.max(-1, keepdims=True) if keys.size and keys.ndim else False
        return self.states((keys > 0.5) | is_best)


@dataclass(frozen=True)
class Pattern:
    rank: float
    paint: Callable[[Brush], Array]
    is_extreme: bool = False


def _scaled(rank: float, factor: float) -> Pattern:
    return Pattern(rank, lambda b: b.signed() / b.magnitude * factor, is_extreme=True)


_FLOATS = {
    LIKE: Pattern(1, Brush.like),
    "either sign": Pattern(0, Brush.signed),
    "a zero row": Pattern(1, lambda b: b.row(0)),
    "zeros": Pattern(0, lambda b: np.zeros(b.shape)),
    "some zeros": Pattern(3, lambda b: b.some(0, b.signed())),
    "a zero column": Pattern(5, lambda b: b.row(0, axis=1 if len(b.shape) > 2 else 0)),
    "a zero item": Pattern(5, lambda b: b.slab(0)),
    "whole numbers": Pattern(1, lambda b: b.steps(1, max(b.magnitude, 4))),
    "counting numbers": Pattern(4, lambda b: b.whole(1, max(b.magnitude, 8))),
    "halves": Pattern(2, lambda b: b.steps(0.5, max(b.magnitude, 4))),
    "-1, 0 and 1": Pattern(3, lambda b: b.whole(-1, 1)),
    "ones": Pattern(6, lambda b: np.ones(b.shape)),
    "ties": Pattern(3, lambda b: b.few(2)),
    "one value": Pattern(5, lambda b: b.few(1)),
    "negative": Pattern(2, lambda b: -np.abs(b.signed())),
    "positive": Pattern(3, lambda b: np.abs(b.signed())),
    "smaller": Pattern(3, lambda b: b.like() / 8),
    "much smaller": Pattern(2, lambda b: b.signed() / 64),
    "larger": Pattern(2, lambda b: b.uniform(-3, 3) * b.magnitude),
    "the model's own numbers": Pattern(4, Brush.own_numbers),
    "the ends of the range": Pattern(4, Brush.edges),
    "around 1e-8": _scaled(4, 1e-8),
    "around 1e-4": _scaled(7, 1e-4),
    "around 30": _scaled(6, 40),
    "around 200": _scaled(4, 300),
    "around 1e4": _scaled(7, 1e4),
    "around 1e7": _scaled(6, 2e7),
    "far below zero": Pattern(7, lambda b: b.uniform(-120, -15), True),
    "a large offset": Pattern(7, lambda b: b.signed() + 1000 * b.magnitude, True),
    "some NaN": Pattern(3, lambda b: b.some(np.nan), True),
    "infinities": Pattern(6, lambda b: b.some(b.pick([np.inf, -np.inf])), True),
    "a row of -infinity": Pattern(6, lambda b: b.row(-np.inf), True),
}

_INTEGERS = {
    LIKE: Pattern(0, Brush.like),
    "duplicates": Pattern(1, lambda b: b.few(2)),
    "one value": Pattern(3, lambda b: b.few(1)),
    "either sign": Pattern(1, lambda b: b.whole(-max(b.magnitude, 2), max(b.magnitude, 2))),
    "negative": Pattern(4, lambda b: b.whole(-max(b.magnitude, 2), -1)),
    "some -1": Pattern(4, lambda b: b.some(-1)),
    "some zeros": Pattern(2, lambda b: b.some(0)),
    "zeros": Pattern(5, lambda b: np.zeros(b.shape)),
    "small": Pattern(3, lambda b: b.whole(0, 3)),
    "just beyond": Pattern(4, lambda b: b.some(b.high + 1)),
    "larger": Pattern(3, lambda b: b.whole(0, max(3 * b.magnitude, 8))),
    "the model's own numbers": Pattern(2, Brush.own_numbers),
    "the ends of the range": Pattern(4, Brush.edges),
    "beyond 16 bits": Pattern(7, lambda b: b.whole(-(2**26), 2**26), True),
    "beyond 32 bits": Pattern(7, lambda b: b.whole(-(2**33), 2**33), True),
}

_MASKS = {
    LIKE: Pattern(2, lambda b: b.padded(1)),
    "left padding": Pattern(0, lambda b: b.padded(-1)),
    "all on": Pattern(2, lambda b: b.states(True)),
    "a hidden row": Pattern(1, lambda b: b.row(b.profile.off, among=b.scattered())),
    "a hidden column": Pattern(4, lambda b: b.row(b.profile.off, -2, b.states(True))),
    "scattered": Pattern(3, Brush.scattered),
    "all off": Pattern(4, lambda b: b.states(False)),
}


def patterns_for(profile: Profile) -> dict[str, Pattern]:
    if profile.kind == "mask":
        return _MASKS
    if profile.kind in ("fixed", "drawn"):
        return {}
    table = _FLOATS if profile.kind == "float" else _INTEGERS
    if last := max(profile.table_rows - 1, 0):
        table = table | {"the whole table": Pattern(0.5, lambda b: b.some(last, b.whole(0, last)))}
    if math.isfinite(profile.bounds[1] - profile.bounds[0]):
        return table | {"across the range": Pattern(0, Brush.spread)}
    return table
