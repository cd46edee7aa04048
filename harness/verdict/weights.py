"""Whether a stored tensor is one of the model's but for rounding, and if not, how it differs."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np

from harness.core.arrays import Array, is_float, is_half
from harness.verdict.constants import (
    FEW,
    FEWEST,
    FOLDING,
    LITTLE,
    MANY,
    MOST,
    SLIGHT,
    SURE,
)
from harness.verdict.expected import is_same

Change = Literal["rows", "scaled", "noisy"]

_CAPS = 1e4, 65504.0  # where converters to float16 cut a value off
_LEAST = 2e-7  # and what they may raise a tiny one to
_FLUSHED = 1e-30  # a product on the way to so small a value may have lost its digits
_SAMPLE = 1024


class Rounded(NamedTuple):
    """Plain rounding is off by `error` at most, or near zero by `least`. `ends` is 1 or -1 where
    a value is at that end of its range, so that a greater one may have been cut off there."""

    values: Array
    error: Array
    ends: Array
    least: float = _FLUSHED
    is_quantized: bool = True


def as_stored(stored: Array, dtype: Any = None) -> Rounded:
    """Floats, which may be wider than the `dtype` whose digits they have."""
    if not is_half(dtype := np.dtype(dtype or stored.dtype)):
        nothing = np.broadcast_to(np.int8(0), stored.shape)
        return Rounded(stored, nothing, nothing, is_quantized=False)
    values, limits = stored.astype(np.float32), ml_dtypes.finfo(dtype)
    size = np.abs(values)
    is_cut = (size == _CAPS[0]) | (size >= _CAPS[1]) if dtype == np.float16 else np.isinf(size)
    error = np.where(np.isfinite(size), size, 0) * np.float32(float(limits.eps) / 2)
    ends = np.sign(values).astype(np.int8) * is_cut
    return Rounded(values, error, ends, _LEAST if dtype == np.float16 else _FLUSHED, False)


def off_the_rounding(ours: Array, stored: Rounded, spare: Any = 0) -> Array:
    """A quantizer may cut a few values off by some steps, and a converter a huge one by any."""
    gap, bound = ours - stored.values, stored.error + np.float32(stored.least) + spare
    if (off := ~(np.abs(gap) <= bound)).any():
        size = np.nan_to_num(np.abs(ours), posinf=0)
        # A folded bias is a difference, so its error goes by the size of the others.
        sample = np.abs(stored.values.flat[:: stored.values.size // _SAMPLE + 1])
        usual = np.median(np.nan_to_num(sample, posinf=0)) * (stored.values.size > 1)
        bound = bound + FOLDING * (size + usual)
        is_cut = stored.ends * gap > 0
        is_cut &= (np.abs(gap) < SURE * 2 * bound) | (not stored.is_quantized)
        off = ~((np.abs(gap) <= bound) | is_same(ours, stored.values) | is_cut)
    return off


def factors_for(
    ours: Array, stored: Rounded, off: Array, both_ways: bool = True
) -> Iterator[tuple[Array, Array]]:
    """One for all, one for each line along an axis, and then along two, each with its doubt.
    Only a line with an element that is `off` gets one."""
    axes = sorted({0, min(1, ours.ndim - 1), ours.ndim - 1})
    error = stored.error + stored.least + FOLDING * np.abs(stored.values)
    # A zero is no more exact than the values around it.
    error = np.where(stored.values == 0, np.maximum(error, FOLDING * np.abs(ours)), error)
    ours, theirs = (
        np.nan_to_num(side / error) * ~stored.ends.astype(bool) for side in (ours, stored.values)
    )
    crossed = [(0, axis) * FEWEST * 2 for axis in axes[1:] if both_ways]
    for way in [(None,), *((axis,) for axis in axes), *crossed]:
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
    if is_alone:
        middles, widths = theirs / ours, 1 / np.abs(ours)
        low = np.fmax.reduce(middles - widths, axes, keepdims=True)
        high = np.fmin.reduce(middles + widths, axes, keepdims=True)
        found = np.where(low <= high, (high + low) / 2, found)
        doubt = np.where(low <= high, (high - low) / 2, doubt)
    is_lost = ~theirs.any(axes, keepdims=True)
    return np.where(is_lost, 0, found), np.where(is_lost, 0, doubt)


def is_adjusted(ours: Array, stored: Rounded) -> bool:
    """As by a quantizer that carries each error on to later weights, learns the way to round, or
    corrects a bias for the mean error."""
    if not stored.is_quantized:
        return False
    if ours.squeeze().ndim < 2:
        is_all_over = ours.size >= MANY and off_the_rounding(ours, stored).mean() > MOST
        return bool(is_all_over and is_near(ours, stored.values, FEW))
    squares = 3 * np.nan_to_num((ours - stored.values) / stored.error) ** 2  # 1 for plain rounding
    lines = (np.moveaxis(squares, axis, 0).reshape(ours.shape[axis], -1) for axis in (0, -1))
    worst = max(line.mean(1).max() for line in lines)
    return bool(squares.mean() < SLIGHT**2 and worst < SURE**2)


def is_near(ours: Array, theirs: Array, share: float) -> bool:
    """An unrelated tensor is off by all of the spread."""
    return bool(np.sqrt(np.mean(np.square(ours - theirs))) < share * ours.std())


def forms_of(numbers: Iterable[float]) -> Array:
    """What a tool makes of a number as it folds it: also its inverse and its root."""
    own = np.array([number for number in numbers if number and math.isfinite(number)], float)
    return np.concatenate([np.sign(own) * np.abs(own) ** power for power in (1, -1, 1 / 2, -1 / 2)])


def are_among(factors: Array, numbers: Iterable[float]) -> bool:
    """As near as half precision would leave them."""
    nearly = SLIGHT * float(np.finfo(np.float16).eps)
    return bool(np.isclose(factors[:, None], forms_of(numbers), nearly).any(1).all())


def is_rearranged(ours: Array, theirs: Array) -> bool:
    """As the gates of a recurrent layer are."""
    ours, theirs = (np.sort(side, axis=None) for side in (ours.astype(np.float32), theirs))
    return not off_the_rounding(ours, as_stored(theirs)).any()


def is_retrained(ours: Array, theirs: Array) -> bool:
    """A matrix that differs all over, and not by its order, by factors or by rounding."""
    ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
    with np.errstate(all="ignore"):
        if ours.squeeze().ndim < 2 or len(np.unique(theirs)) < MOST * len(np.unique(ours)):
            return False
        is_narrow = (theirs.astype(np.float16) == theirs).all()
        left = ours * (np.vdot(ours, theirs) / np.vdot(ours, ours)) - theirs
        is_scaled = left.std() < min(FEW * (ours - theirs).std(), LITTLE * theirs.std())
        if is_scaled or is_rearranged(ours, theirs):
            return False
        change = change_between(ours, theirs.astype(np.float16) if is_narrow else theirs, True)
    return change is None or change[0] == "noisy"


def change_between(
    ours: Array, theirs: Array, is_named: bool
) -> tuple[Change, Array, tuple[float, ...]] | None:
    """The kind, the elements that are off, and any factors. None if the two are unrelated."""
    ours, theirs = np.atleast_1d(ours.astype(np.float32) if is_half(ours.dtype) else ours, theirs)
    stored = as_stored(theirs) if is_float(theirs.dtype) and is_float(ours.dtype) else None
    if not (off := off_the_rounding(ours, stored) if stored else ours != theirs).any():
        return "rows", off, ()
    intact = ours[~off & (ours != 0)] if off.mean() < 1 - FEW / 2 else ours[:0]
    is_mostly_intact = intact.size > FEW * np.count_nonzero(ours)
    is_mostly_intact &= is_named or len(np.unique(intact.ravel()[:_SAMPLE])) >= FEWEST
    # A folded norm or scale multiplies whole rows or columns.
    for factors, doubt in factors_for(ours, stored, off, both_ways=False) if stored else ():
        assert stored is not None
        misfit = off_the_rounding(ours * factors, stored, np.abs(ours) * doubt)
        if not misfit.any():
            return "scaled", off, tuple(factors[factors != 1].tolist())
        axes = tuple(axis for axis, size in enumerate(factors.shape) if size == 1)
        if not is_mostly_intact and (rows := misfit.any(axes, keepdims=True)).mean() < FEW:
            return "rows", misfit & rows, ()
    if is_mostly_intact:
        return "rows", off, ()
    is_noisy = stored and ours.size >= MANY and is_near(ours, stored.values, LITTLE)
    return ("noisy", off, ()) if is_noisy else None
