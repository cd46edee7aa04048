"""Whether a stored tensor is a rounding of one of the model's."""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from harness.core.arrays import Array
from harness.verdict.constants import ADJUSTED, FEWEST, FOLDING, SURE


class Stored(Protocol):
    """As `precision.formats.Rounded` has them."""

    @property
    def values(self) -> Array: ...
    @property
    def error(self) -> Array: ...
    @property
    def ends(self) -> Array: ...
    @property
    def least(self) -> float: ...
    @property
    def is_quantized(self) -> bool: ...


def off_the_rounding(ours: Array, stored: Stored, spare: Any = None) -> Array:
    """A quantizer may cut a few values off by some steps, and a converter a huge one by any."""
    gap = ours - stored.values
    bound = stored.error + (stored.least if spare is None else spare + stored.least)
    if (off := ~(np.abs(gap) <= bound)).any():
        size = np.nan_to_num(np.abs(ours), posinf=0)
        # Scales are stored in half precision too, and a folded bias is a difference.
        bound = bound + size * (2.0**-10 if stored.is_quantized else FOLDING)
        bound += FOLDING * np.median(size.flat[:: size.size // 1024 + 1]) * (stored.values.size > 1)
        is_cut = (stored.ends * gap > 0) & (
            (np.abs(gap) < SURE * 2 * bound) | (not stored.is_quantized)
        )
        off = ~((np.abs(gap) <= bound) | (ours == stored.values) | is_cut)
    return off


def factors_for(ours: Array, stored: Stored, off: Array) -> Iterator[tuple[Array, Array]]:
    """One for all, one for each line along an axis, and then along two, each with its doubt.
    By least squares, and only for lines with an element that is `off`."""
    axes = sorted({0, min(1, ours.ndim - 1), ours.ndim - 1})
    units = np.where(stored.ends, 0, 1 / (stored.error + stored.least + np.float32(1e-20)))
    ours, theirs = (
        np.nan_to_num(side * units).astype(np.float64) for side in (ours, stored.values)
    )
    ways = [(None,), *((axis,) for axis in axes), *((0, axis) * 8 for axis in axes[1:])]
    for way in ways if ours.size >= FEWEST else ():
        factors, doubts = np.ones((1,) * ours.ndim), {}
        for axis in way:
            others = tuple(other for other in range(ours.ndim) if other != axis)
            if math.prod(ours.shape[other] for other in others) < FEWEST:
                break
            scaled = ours * factors
            power = np.square(scaled).sum(others, keepdims=True)
            is_due = (power > 0) & (off.any(others, keepdims=True) | (len(way) > 1))
            factors = factors * np.where(
                is_due, (scaled * theirs).sum(others, keepdims=True) / power, 1
            )
            doubts[axis] = np.where(is_due, SURE / np.sqrt(3 * power), 0)  # rounding is uniform
        else:
            doubt = sum(doubts.values()) * (np.abs(factors) if len(way) > 1 else 1)
            yield factors.astype(np.float32), np.asarray(doubt, np.float32)


def is_adjusted(ours: Array, stored: Stored) -> bool:
    """As by a quantizer that carries each error on to later weights, or learns the way to round."""
    if not stored.is_quantized or ours.squeeze().ndim < 2:
        return False
    squares = 3 * np.nan_to_num((ours - stored.values) / stored.error) ** 2  # 1 for plain rounding
    lines = (np.moveaxis(squares, axis, 0).reshape(ours.shape[axis], -1) for axis in (0, -1))
    worst = max(line.mean(1).max() for line in lines)
    return bool(squares.mean() < ADJUSTED**2 and worst < (2 * ADJUSTED) ** 2)
