"""Differences on a generated input that the file's lower precision explains."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from harness.checks.differences import Difference
from harness.checks.file_runs import FileRun
from harness.core.arrays import Array, is_float
from harness.reference.runs import CallResult, Runner
from harness.reference.trace import Tracer
from harness.verdict.criteria import Similar

_NEAR_TIE = "a decision in the model is so near a tie that this precision may turn it"
_NEAR = {"half": 0.004, "quantized": 0.06}  # of the size of the values that decide
_ROUNDING = "a narrow miss, and rounding to half does about as much to PyTorch's own result"
_UNSTABLE = "PyTorch itself misses the thresholds on it, once its weights have the digits of half"
_NARROW, _SCATTER = 6, 12  # dB; results that rounding has ruined scatter widely


def why_imprecise(
    run: FileRun, found: Sequence[Difference], runner: Runner, similar: Similar, seed: int
) -> str | None:
    if any(d.key is None or d.comparison.is_gross or d.code == "dtype" for d in found):
        return None
    if _is_near_tie(run, found, runner, similar):
        return _NEAR_TIE
    return None if similar.is_quantized else _why_noisy(run, found, runner, similar, seed)


def _why_noisy(
    run: FileRun, found: Sequence[Difference], runner: Runner, similar: Similar, seed: int
) -> str | None:
    """A faint input leaves less signal above the same noise, and a model may amplify rounding on
    one that it was not trained for. A local fault in a result that is similar is never excused."""
    figures = [d.comparison.similarity for d in found]
    ratios = [f.snr for f in figures if f and f.snr is not None and not f.meets(similar.least)]
    if len(ratios) < len(found):
        return None

    def ratios_of(runs: Sequence[Sequence[CallResult]]) -> Iterator[float]:
        for difference in found:
            key, call, own = difference.key, difference.call - 1, None
            if key and runs and call < len(runs[0]) and key in runs[0][call].values:
                expected = run.trial.steps[call][key]
                own = similar.compare(expected, runs[0][call].values[key]).similarity
            yield math.inf if own is None or own.snr is None else own.snr

    calls, least = run.trial.calls, similar.least.snr
    rough = ratios_of(runner.run_rough(calls, seed, similar.precision))
    behind = max(own - theirs for own, theirs in zip(rough, ratios, strict=True))
    if behind < _NARROW and least - min(ratios) < _NARROW:
        return _ROUNDING
    if behind < _SCATTER and max(ratios_of(runner.run_with_half_digits(calls))) < least:
        return _UNSTABLE
    return None


def _is_near_tie(
    run: FileRun, found: Sequence[Difference], runner: Runner, similar: Similar
) -> bool:
    """A threshold or a choice of experts that is nearly tied may go either way. There must be
    enough such decisions to explain each place that is wrong."""
    tracer = Tracer(keeps_gaps=True)
    with suppress(Exception):
        runner.run_traced(run.trial.calls, tracer)
    ties = sum(int((leeway < _NEAR[similar.precision]).sum()) for leeway in tracer.leeways)
    pairs = (
        (run.trial.steps[d.call - 1][d.key].value, run.steps[d.call - 1].get(d.key))
        for d in found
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
