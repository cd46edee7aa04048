"""Faults of a half or quantized file that its overall figures hide: one part, or a common gain.

Such a file is noisy everywhere, so the yardstick is the noise of the rough runs, scaled to the
file's own. docs/guides/precision.md gives the rules.
"""

import math

import numpy as np

from harness.core.arrays import Array
from harness.verdict.slices import ENOUGH_ELEMENTS, Axes, partitions, spell_part

_SMALL = 1 / 8  # of the whole output's size
_DEAD = 2.0**-14  # half precision loses digits below this, as on the dead channels of a norm
_SUSPICIOUS = 3  # times the error of the usual part
_OUTLIER, _SMALL_OUTLIER = 4, 16  # times a part's noise, which for a small part is less certain
_LEAST_NOISE = 1 / 4  # of the rough runs'
# A common gain or offset: its least share of the signal, and how far it must exceed the rest.
_SYSTEMATIC = ((0.05, 4), (0.15, 1))


def wrong_part(
    ours: Array, theirs: Array, counts: Array, slack: Array | None, snr: float
) -> str | None:
    """The part that is furthest from PyTorch, if any is wrong. Without `slack`, a suspicion."""
    whole, tolerated = _rms(ours, counts, None), 10 ** (-snr / 20) / 2
    for axes, _ in partitions(ours.shape):
        size, error = _rms(ours, counts, axes), _rms(ours - theirs, counts, axes)
        is_usual = size >= whole * _SMALL
        stands_out = ~is_usual | (error > _SUSPICIOUS * _lower_median(error[is_usual]))
        is_wrong = stands_out & (error > tolerated * size) & (error > _DEAD * np.minimum(whole, 1))
        if slack is not None and is_wrong.any():
            noise = _rms(slack, counts, axes)
            known = is_usual & (noise > 0)
            usual = _lower_median(noise[known])
            # Where a part is mostly cut off at zero, the rough runs may not have moved it.
            is_sure = ~is_usual & (noise > 0) & ((ours != 0).mean(axes, keepdims=True) > 0.5)
            noise = np.where(is_sure, _SMALL_OUTLIER * noise, _OUTLIER * np.maximum(noise, usual))
            ratios = error[known] / _rms(slack, counts, axes)[known]
            is_wrong &= error > noise * max(_lower_median(ratios), _LEAST_NOISE)
        if is_wrong.any():
            index = np.unravel_index(np.argmax(error * is_wrong), error.shape)
            part = spell_part(axes, [int(i) for i in index])
            return f"is off by {error[index]:.2g} in {part}, where its size is {size[index]:.2g}"
    return None


def common_error(ours: Array, theirs: Array, counts: Array) -> str | None:
    """Rounding scatters the results. It does not scale or shift them all alike."""
    ours, theirs = ours[counts], theirs[counts]
    if ours.size < ENOUGH_ELEMENTS or not (spread := ours.std()):
        return None
    gain = float(np.mean((ours - ours.mean()) * (theirs - theirs.mean())) / spread**2)
    fitted = theirs.mean() + gain * (ours - ours.mean())
    shared, rest, signal = (
        math.sqrt(np.mean(v**2)) for v in (fitted - ours, theirs - fitted, ours)
    )
    if not any(shared > least * signal and shared > lead * rest for least, lead in _SYSTEMATIC):
        return None
    offset = theirs.mean() - gain * ours.mean()
    return f"is {gain:.3g} times PyTorch's throughout, with an offset of {offset:.2g}"


def _rms(values: Array, counts: Array, axes: Axes | None) -> Array:
    total = np.sum(values**2, axes, where=counts, keepdims=axes is not None)
    return np.sqrt(total / np.maximum(counts.sum(axes, keepdims=axes is not None), 1))


def _lower_median(values: Array) -> float:
    return float(np.quantile(values, 0.5, method="lower")) if values.size else 0.0
