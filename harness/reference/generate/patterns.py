"""Ways to fill a tensor, by the kind of input. A lower rank is tried earlier."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.core.arrays import Array
from harness.reference.generate.profile import Profile, as_numbers

GIVEN, LIKE = "as given", "like the example"
FOR_ROUNDING = {
    *(LIKE, "larger", "much smaller", "positive", "zeros", "a zero row"),
    *("the whole table", "left padding", "across the range", "the ends of the range"),
}


class Sampler:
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

    def photo(self, contrast: float = 1, grain: float = 0) -> Array:
        """A part of the example, mirrored and with its colours in another order."""
        picture = as_numbers(self.profile.example)
        for axis, size in enumerate(self.shape):
            have, start = picture.shape[axis], self.rng.uniform(0, 0.3) * (axis > 1)
            places = np.linspace(start * have, have - 1, size).round().astype(int)
            places = self.rng.permutation(places) if axis < 2 else places[:: 5 - 2 * axis]
            picture = picture.take(places, axis)
        middle = sum(self.profile.bounds) / 2
        return middle + (picture - middle) * contrast + grain * (self.spread() - middle)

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
    draw: Callable[[Sampler], Array]
    is_extreme: bool = False


def _scaled(rank: float, factor: float) -> Pattern:
    return Pattern(rank, lambda s: s.signed() / s.magnitude * factor, is_extreme=True)


_FLOATS = {
    LIKE: Pattern(1, Sampler.like),
    "either sign": Pattern(0, Sampler.signed),
    "a zero row": Pattern(1, lambda s: s.row(0)),
    "zeros": Pattern(0, lambda s: np.zeros(s.shape)),
    "some zeros": Pattern(3, lambda s: s.some(0, s.signed())),
    "a zero column": Pattern(5, lambda s: s.row(0, axis=1 if len(s.shape) > 2 else 0)),
    "a zero item": Pattern(5, lambda s: s.slab(0)),
    "whole numbers": Pattern(1, lambda s: s.steps(1, max(s.magnitude, 4))),
    "counting numbers": Pattern(4, lambda s: s.whole(1, max(s.magnitude, 8))),
    "halves": Pattern(2, lambda s: s.steps(0.5, max(s.magnitude, 4))),
    "-1, 0 and 1": Pattern(3, lambda s: s.whole(-1, 1)),
    "ones": Pattern(6, lambda s: np.ones(s.shape)),
    "ties": Pattern(3, lambda s: s.few(2)),
    "one value": Pattern(5, lambda s: s.few(1)),
    "negative": Pattern(2, lambda s: -np.abs(s.signed())),
    "positive": Pattern(3, lambda s: np.abs(s.signed())),
    "smaller": Pattern(3, lambda s: s.like() / 8),
    "much smaller": Pattern(2, lambda s: s.signed() / 64),
    "larger": Pattern(2, lambda s: s.uniform(-3, 3) * s.magnitude),
    "the model's own numbers": Pattern(4, Sampler.own_numbers),
    "the ends of the range": Pattern(4, Sampler.edges),
    "around 1e-8": _scaled(4, 1e-8),
    "around 1e-4": _scaled(7, 1e-4),
    "around 30": _scaled(6, 40),
    "around 200": _scaled(4, 300),
    "around 1e4": _scaled(7, 1e4),
    "around 1e7": _scaled(6, 2e7),
    "far below zero": Pattern(7, lambda s: s.uniform(-120, -15), True),
    "a large offset": Pattern(7, lambda s: s.signed() + 1000 * s.magnitude, True),
    "some NaN": Pattern(3, lambda s: s.some(np.nan), True),
    "infinities": Pattern(6, lambda s: s.some(s.pick([np.inf, -np.inf])), True),
    "a row of -infinity": Pattern(6, lambda s: s.row(-np.inf), True),
}

_INTEGERS = {
    LIKE: Pattern(0, Sampler.like),
    "duplicates": Pattern(1, lambda s: s.few(2)),
    "one value": Pattern(3, lambda s: s.few(1)),
    "either sign": Pattern(1, lambda s: s.whole(-max(s.magnitude, 2), max(s.magnitude, 2))),
    "negative": Pattern(4, lambda s: s.whole(-max(s.magnitude, 2), -1)),
    "some -1": Pattern(4, lambda s: s.some(-1)),
    "some zeros": Pattern(2, lambda s: s.some(0)),
    "zeros": Pattern(5, lambda s: np.zeros(s.shape)),
    "small": Pattern(3, lambda s: s.whole(0, 3)),
    "just beyond": Pattern(4, lambda s: s.some(s.high + 1)),
    "larger": Pattern(3, lambda s: s.whole(0, max(3 * s.magnitude, 8))),
    "the model's own numbers": Pattern(2, Sampler.own_numbers),
    "the ends of the range": Pattern(4, Sampler.edges),
    "beyond 16 bits": Pattern(7, lambda s: s.whole(-(2**26), 2**26), True),
    "beyond 32 bits": Pattern(7, lambda s: s.whole(-(2**33), 2**33), True),
}

_MASKS = {
    LIKE: Pattern(2, lambda s: s.padded(1)),
    "left padding": Pattern(0, lambda s: s.padded(-1)),
    "all on": Pattern(2, lambda s: s.states(True)),
    "a hidden row": Pattern(1, lambda s: s.row(s.profile.off, among=s.scattered())),
    "a hidden column": Pattern(4, lambda s: s.row(s.profile.off, -2, s.states(True))),
    "scattered": Pattern(3, Sampler.scattered),
    "all off": Pattern(4, lambda s: s.states(False)),
}


# Within a picture's range most other patterns are one and the same noise, at a great cost each.
_PICTURES = {
    LIKE: Pattern(0, Sampler.photo),
    "larger": Pattern(1, lambda s: s.photo(contrast=4)),
    "across the range": Pattern(1, lambda s: s.photo(contrast=0.5, grain=0.5)),
    "the darkest": Pattern(2, lambda s: np.full(s.shape, s.profile.bounds[0])),
    "much smaller": Pattern(2, lambda s: s.photo(contrast=0.05)),
    "grain": Pattern(3, lambda s: s.photo(grain=0.1)),
}


def patterns_for(profile: Profile) -> dict[str, Pattern]:
    if profile.kind == "mask":
        return _MASKS
    if profile.kind in ("fixed", "drawn"):
        return {}
    if profile.is_picture:
        return _PICTURES
    table = _FLOATS if profile.kind == "float" else _INTEGERS
    if last := max(profile.table_rows - 1, 0):
        table = table | {"the whole table": Pattern(0.5, lambda s: s.some(last, s.whole(0, last)))}
    if math.isfinite(profile.bounds[1] - profile.bounds[0]):
        return table | {"across the range": Pattern(0, Sampler.spread)}
    return table
