"""Which outputs hide the values behind them, and which of the model's such a value stands for."""

from collections.abc import Mapping

import numpy as np

from harness.core.arrays import Array, is_float
from harness.core.schema import Key
from harness.verdict.constants import FEW, FOLDING, SAME
from harness.verdict.expected import Expected


def hides(value: Array) -> bool:
    """Labels, flags, counts, and floats that are rounded or saturated."""
    if not is_float(value.dtype) or not value.size:
        return True
    with np.errstate(invalid="ignore"):
        wide = value.reshape(-1)[:: value.size // 4096 + 1].astype(np.float64)
        return bool(np.mean(np.abs(wide - wide.round()) < SAME) >= 1 - FEW)


def nearest(candidates: Mapping[Key, Expected], actual: Array) -> Key | None:
    distances = {key: _distance(expected, actual) for key, expected in candidates.items()}
    key = min(distances, key=distances.__getitem__, default=None)
    is_near = key is not None and distances[key] < FEW
    return key if key and is_near and not _is_rescaled(candidates[key], actual) else None


def _distance(expected: Expected, actual: Array) -> float:
    """As a share of the expected values' spread, or of the size of a lone one."""
    ours, theirs, counts = _compared(expected, actual)
    if not counts.any() or not (spread := ours[counts].std() or np.abs(ours).max()):
        return np.inf
    return float(np.sqrt(np.mean((ours - theirs)[counts] ** 2)) / spread)


def _is_rescaled(expected: Expected, actual: Array) -> bool:
    """By a gain, and an offset in each row. A label would not notice, so a tool may well leave out
    a temperature or a softmax's normalisation."""
    ours, theirs, _ = _compared(expected, actual)
    left, right = (side - side.mean(-1, keepdims=True) for side in (ours, theirs))
    gain = (left * right).sum() / max((left * left).sum(), 1e-300)
    has_enough = left.size - left.size // left.shape[-1] > 1  # or any values would fit
    return has_enough and np.abs(right - gain * left).max() < FOLDING * np.abs(theirs).max()


def _compared(expected: Expected, actual: Array) -> tuple[Array, Array, Array]:
    assert expected.ignored is not None
    ours, theirs = (np.atleast_2d(side.astype(np.float64)) for side in (expected.value, actual))
    counts = np.atleast_2d(~expected.ignored) & np.isfinite(ours) & np.isfinite(theirs)
    return np.where(counts, ours, 0), np.where(counts, theirs, 0), counts
