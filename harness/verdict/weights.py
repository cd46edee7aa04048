"""Whether a stored tensor is a rounding of one of the model's."""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from harness.core.arrays import Array
from harness.verdict.constants import ADJUSTED, FEWEST, FOLDING, NEAR, SURE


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
        bound = bound + size * FOLDING  # and a folded bias is a difference
        bound += FOLDING * np.median(size.flat[:: size.size // 1024 + 1]) * (stored.values.size > 1)
        is_cut = (stored.ends * gap > 0) & (
            (np.abs(gap) < SURE * 2 * bound) | (not stored.is_quantized)
        )
        off = ~((np.abs(gap) <= bound) | (ours == stored.values) | is_cut)
    return off


def factors_for(ours: Array, stored: Stored, off: Array) -> Iterator[tuple[Array, Array]]:
    """One for all, one for each line along an axis, and then along two, each with its doubt.
    Only a line with an element that is `off` gets one."""
    axes = sorted({0, min(1, ours.ndim - 1), ours.ndim - 1})
    error = stored.error + stored.least + FOLDING * np.abs(stored.values) + np.float32(1e-20)
    units = np.where(stored.ends, 0, 1 / error)
    ours, theirs = (np.nan_to_num(side * units) for side in (ours, stored.values))
    ways = [(None,), *((axis,) for axis in axes), *((0, axis) * FEWEST for axis in axes[1:])]
    for way in ways if ours.size >= FEWEST else ():
        factors, doubts = np.ones((1,) * ours.ndim, np.float32), {}
        for axis in way:
            others = tuple(other for other in range(ours.ndim) if other != axis)
            if math.prod(ours.shape[other] for other in others) < FEWEST:
                break
            found, doubt = _factors(ours * factors, theirs, others, is_alone=len(way) == 1)
            is_due = np.isfinite(doubt) & (off.any(others, keepdims=True) | (len(way) > 1))
            factors = factors * np.where(is_due, found, 1).astype(np.float32)
            doubts[axis] = np.where(is_due, doubt, 0)
        else:
            units = np.abs(factors) if len(way) > 1 else np.ones(())
            yield factors, np.asarray(units * sum(doubts.values()), np.float32)


def _factors(
    ours: Array, theirs: Array, axes: tuple[int, ...], is_alone: bool
) -> tuple[Array, Array]:
    """In units of the rounding. The range that fits each element, or else by least squares."""
    power = np.square(ours, dtype=np.float64).sum(axes, keepdims=True)
    found = np.multiply(ours, theirs, dtype=np.float64).sum(axes, keepdims=True) / power
    doubt = SURE / np.sqrt(3 * power)  # rounding is uniform
    if not is_alone:
        return found, doubt
    is_lost = ~theirs.any(axes, keepdims=True)
    found, doubt = np.where(is_lost, 0, found), np.where(is_lost, 0, doubt)
    middles, widths = theirs / ours, 1 / np.abs(ours)
    low = np.fmax.reduce(middles - widths, axes, keepdims=True)
    high = np.fmin.reduce(middles + widths, axes, keepdims=True)
    fits = (low <= high) & ~is_lost
    return np.where(fits, (high + low) / 2, found), np.where(fits, (high - low) / 2, doubt)


def is_adjusted(ours: Array, stored: Stored) -> bool:
    """As by a quantizer that carries each error on to later weights, learns the way to round, or
    corrects a bias for the mean error."""
    if not stored.is_quantized:
        return False
    if ours.squeeze().ndim < 2:
        is_near = np.linalg.norm(ours - stored.values) < NEAR / 2 * np.linalg.norm(ours)
        return bool(
            is_near and ours.size >= FEWEST and off_the_rounding(ours, stored).mean() > NEAR
        )
    squares = 3 * np.nan_to_num((ours - stored.values) / stored.error) ** 2  # 1 for plain rounding
    lines = (np.moveaxis(squares, axis, 0).reshape(ours.shape[axis], -1) for axis in (0, -1))
    worst = max(line.mean(1).max() for line in lines)
    return bool(squares.mean() < ADJUSTED**2 and worst < (2 * ADJUSTED) ** 2)
