"""For a file in lower precision: a row's result must not depend on the rest of its batch."""

from dataclasses import replace

import numpy as np

from harness.checks.observed import Observed
from harness.checks.outcome import Outcome, describe_input, subject_of, title
from harness.core.arrays import is_float
from harness.core.findings import Finding
from harness.core.schema import Key
from harness.reference.trials import Trial
from harness.verdict.constants import ONE_ROW_SNR
from harness.verdict.expected import Expected
from harness.verdict.judge import error_ratio, judge_value
from harness.verdict.severity import graded
from harness.verdict.tolerance import Similar, Tolerances

_CAUSE = "dynamic quantization takes one scale for the whole batch; static scales do not"


def check_rows(seen: Observed, tolerances: Tolerances, similar: Similar) -> Outcome:
    """A difference beyond rounding is a warning, and one beyond the thresholds an error."""
    outcome, count = Outcome(), 0
    for batch, row, alone in seen.rows:
        for key, expected in alone.trial.steps[0].items():
            is_comparable = key in batch.steps[0] and key in alone.steps[0]
            if not is_comparable or not _is_independent(batch.trial, key, row, expected):
                continue
            count += 1
            # Two runs of the file: only its overall figures count, so any one part has room.
            value = alone.steps[0][key]
            room = np.full(value.shape, np.inf if is_float(value.dtype) else 0)
            own = replace(expected, value=value, slack=room)
            found = judge_value(own, batch.steps[0][key][row : row + 1], tolerances.of(key))
            if (figures := found.similarity) is None:
                continue
            is_float_off = figures.snr is not None and figures.snr < ONE_ROW_SNR[similar.precision]
            if found.code or is_float_off or (not is_float(own.value.dtype) and found.margin):
                name = title(key, seen.schema)
                text = f"{name} depends on the rest of the batch, and in PyTorch it does not"
                finding = Finding(
                    "value", subject_of(key, seen.reference), text, cause="depends-on-batch"
                ).with_rows(
                    row=f"{row}, alone and in its batch: {figures}",
                    input=describe_input(batch.trial),
                    cause=_CAUSE if similar.is_quantized else None,
                )
                outcome.add(graded(finding, None if found.code else "within the thresholds"))
    if outcome.findings:
        outcome.notes.append("a row's result depends on its batch")
    elif count:
        outcome.notes.append("a row's result does not depend on its batch")
    elif seen.runs[0].steps:
        outcome.notes.append("rows were not tried alone: no dynamic batch of independent rows")
    return outcome


def _is_independent(batch: Trial, key: Key, row: int, alone: Expected) -> bool:
    together = batch.steps[0][key]
    if not together.value.ndim or alone.value.shape != (1, *together.value.shape[1:]):
        return False
    allowing = replace(alone, noise=together.noise[row : row + 1], calibrated=False, by_parts=False)
    return error_ratio(allowing, together.value[row : row + 1]) <= 1
