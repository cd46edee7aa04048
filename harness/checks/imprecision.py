"""Differences on a generated input that the file's lower precision explains."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from harness.checks.differences import Difference
from harness.checks.file_runs import FileRun
from harness.core.arrays import Array, is_float
from harness.core.measure.compare import Comparison
from harness.core.measure.criteria import Similar
from harness.reference.runs import Runner, Step
from harness.reference.trace import Tracer

_NEAR_TIE = "a decision in the model is so near a tie that this precision may turn it"
_NEAR = {"half": 0.004, "quantized": 0.06}  # of the size of the values that decide
_ROUNDING = "a narrow miss, and rounding to half does about as much to PyTorch's own result"
_NARROW = 2  # times the noise that the thresholds allow, and times that of rounding


def why_imprecise(
    run: FileRun, found: Sequence[Difference], runner: Runner, similar: Similar, seed: int
) -> str | None:
    if any(d.key is None or d.comparison.is_gross or d.code == "dtype" for d in found):
        return None
    if _is_near_tie(run, found, runner, similar):
        return _NEAR_TIE
    return _ROUNDING if _is_rounding(run, found, runner, similar, seed) else None


def _is_rounding(
    run: FileRun, found: Sequence[Difference], runner: Runner, similar: Similar, seed: int
) -> bool:
    """A faint input leaves less signal above the same noise. A local fault is never excused."""

    def is_narrow(comparison: Comparison) -> bool:
        figures = comparison.similarity
        return bool(figures and not figures.meets(similar.least) and comparison.excess < _NARROW)

    def is_as_rough(difference: Difference, steps: Sequence[Step]) -> bool:
        key, call = difference.key, difference.call - 1
        if key is None or call >= len(steps) or key not in steps[call].values:
            return False
        own = similar.compare(run.trial.steps[call][key], steps[call].values[key])
        return difference.comparison.margin < _NARROW * own.margin

    if similar.is_quantized or not all(is_narrow(d.comparison) for d in found):
        return False
    runs = runner.run_rough(run.trial.calls, seed, similar.precision)
    return any(all(is_as_rough(d, steps) for d in found) for steps in runs)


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
