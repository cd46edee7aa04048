"""Differences on a generated input that the file's lower precision explains."""

import math
from collections.abc import Iterator

import numpy as np

from harness.core.arrays import Array, is_float
from harness.verdict.judge import Verdict, judge_value
from harness.verdict.severity import Doubt
from harness.verdict.tolerance import Similar
from harness.verdict.variants import BIT_WIDTH, NEAR_TIES, Rerun, Run

_NEAR_TIE = "a decision in the model is so near a tie that this precision may turn it"
_NEAR = {"half": 0.004, "quantized": 0.06}  # of the size of the values that decide
_ROUNDING = "a narrow miss, and rounding to half does about as much to PyTorch's own result"
_UNSTABLE = "PyTorch itself misses the thresholds on it, once its weights have the digits of half"
_NARROW, _SCATTER = 6, 12  # dB; results that rounding has ruined scatter widely


def doubt_by_precision(verdict: Verdict, rerun: Rerun) -> Doubt | None:
    found, similar = verdict.differences, verdict.tolerances.similar
    if not (found and similar):
        return None
    if any(d.key is None or d.comparison.is_gross or d.code == "dtype" for d in found):
        return None
    if _is_near_tie(verdict, rerun, similar):
        return Doubt(NEAR_TIES.name, _NEAR_TIE)
    why = None if similar.is_quantized else _why_noisy(verdict, rerun, similar)
    return Doubt(BIT_WIDTH.name, why) if why else None


def _why_noisy(verdict: Verdict, rerun: Rerun, similar: Similar) -> str | None:
    """A faint input leaves less signal above the same noise, and a model may amplify rounding on
    one that it was not trained for. A local fault in a result that is similar is never excused."""
    found, least = verdict.differences, similar.least.snr
    figures = [d.comparison.similarity for d in found]
    ratios = [f.snr for f in figures if f and f.snr is not None and not f.meets(similar.least)]
    if len(ratios) < len(found):
        return None

    def ratios_of(run: Run) -> Iterator[float]:
        for difference in found:
            key, call, own = difference.key, difference.call - 1, None
            if key and call < len(run) and key in run[call]:
                own = judge_value(verdict.expected[call][key], run[call][key], similar).similarity
            yield math.inf if own is None or own.snr is None else own.snr

    ((_, rough),) = rerun(BIT_WIDTH, 0)
    behind = max(own - theirs for own, theirs in zip(ratios_of(rough), ratios, strict=True))
    if behind < _NARROW and least - min(ratios) < _NARROW:
        return _ROUNDING
    is_unstable = behind < _SCATTER and max(ratios_of(rerun.with_half_digits())) < least
    return _UNSTABLE if is_unstable else None


def _is_near_tie(verdict: Verdict, rerun: Rerun, similar: Similar) -> bool:
    """A threshold or a choice of experts that is nearly tied may go either way. There must be
    enough such decisions to explain each place that is wrong."""
    ties = rerun.decisions_within(_NEAR[similar.precision])
    pairs = (
        (verdict.expected[d.call - 1][d.key].value, verdict.actual[d.call - 1].get(d.key))
        for d in verdict.differences
        if d.key
    )
    return bool(ties) and all(
        theirs is not None and _wrong_places(ours, theirs, similar) <= 2 * ties
        for ours, theirs in pairs
    )


def _wrong_places(ours: Array, theirs: Array, similar: Similar) -> float:
    """A place is a whole number, or a line of floats along the last axis."""
    if ours.shape != theirs.shape:
        is_ragged = ours.ndim == theirs.ndim
        return np.abs(np.subtract(ours.shape, theirs.shape)).sum() if is_ragged else np.inf
    if not is_float(ours.dtype):
        return int((ours != theirs).sum())
    ours, theirs = (np.atleast_2d(np.nan_to_num(side.astype(float))) for side in (ours, theirs))
    error, size = (np.linalg.norm(side, axis=-1) for side in (ours - theirs, ours))
    return int((error > size * 10 ** (-similar.least.snr / 20)).sum())
