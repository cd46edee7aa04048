"""For a file in lower precision: a row's result must not depend on the rest of its batch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from harness.checks.file_runs import FileRun, run_file
from harness.checks.outcome import Outcome, ToleranceOf, describe_input, title
from harness.checks.outputs import subject_of
from harness.core.arrays import is_float
from harness.core.findings import Finding
from harness.core.measure.compare import compare
from harness.core.measure.tolerance import Expected
from harness.core.schema import Key, Schema
from harness.model.inputs.call import Call
from harness.reference.trials import Reference, Trial
from harness.runtime.session import Runs

_MOST_ROWS = 4
_ROUNDING = {"half": 50.0, "quantized": 70.0}  # dB; another kernel for one row may cost this much
_CAUSE = "dynamic quantization takes one scale for the whole batch; static scales do not"


def check_rows(
    reference: Reference,
    schema: Schema,
    session: Runs,
    runs: Sequence[FileRun],
    tolerance_of: ToleranceOf,
    precision: str,
) -> Outcome:
    """A difference beyond rounding is a warning, and one beyond the thresholds an error."""
    outcome, count = Outcome(), 0
    for batch, row, alone in _rows_alone(reference, schema, session, runs):
        for key, expected in alone.trial.steps[0].items():
            fixed, together = tolerance_of(key), batch.steps[0].get(key)
            is_comparable = together is not None and key in alone.steps[0] and fixed is not None
            if not is_comparable or not _is_independent(batch.trial, key, row, expected):
                continue
            assert together is not None
            count += 1
            own = replace(expected, value=alone.steps[0][key])
            found = compare(own, together[row : row + 1], fixed)
            if (figures := found.similarity) is None:
                continue
            is_float_off = figures.snr is not None and figures.snr < _ROUNDING[precision]
            if found.code or is_float_off or (not is_float(own.value.dtype) and found.margin):
                text = "depends on the rest of the batch, and in PyTorch it does not"
                finding = Finding(
                    "value", subject_of(key, reference), f"{title(key, schema)} {text}"
                ).with_rows(
                    row=f"{row}, alone and in its batch: {figures}",
                    input=describe_input(batch.trial),
                    cause=_CAUSE if precision == "quantized" else None,
                )
                outcome.add(finding if found.code else replace(finding, severity="warning"))
    if outcome.findings:
        outcome.notes.append("a row's result depends on its batch")
    elif count:
        outcome.notes.append("a row's result does not depend on its batch")
    else:
        outcome.notes.append("rows were not tried alone: no dynamic batch of independent rows")
    return outcome


def _rows_alone(
    reference: Reference, schema: Schema, session: Runs, runs: Sequence[FileRun]
) -> Iterator[tuple[FileRun, int, FileRun]]:
    """From the first input that has several rows. The batch is the first leading dynamic axis."""
    model, runner = reference.model, reference.runner()
    symbol = next((axis.symbol for axis in model.axes if axis.index == 0), None)
    axes = [axis for axis in model.axes if axis.symbol == symbol]
    batches = (r for r in runs if axes and r.steps and axes[0].symbol_in(r.trial.call) > 1)
    if (batch := next(batches, None)) is None:
        return
    call: Call = batch.trial.call
    size, tensors = axes[0].symbol_in(call), call.tensors()
    # A file may give each input's batch axis a name of its own.
    leading = [a for a in model.axes if a.index == 0 and len(tensors[a.input]) == size]
    for row in range(min(size, _MOST_ROWS)):
        one = {a.input: tensors[a.input].narrow(a.index, row, 1).clone() for a in axes + leading}
        if trial := reference.attempt([call.with_leaves(one)], runner, f"row {row} alone"):
            alone = run_file(session, schema, model, trial)
            if alone.steps:
                yield batch, row, alone


def _is_independent(batch: Trial, key: Key, row: int, alone: Expected) -> bool:
    together = batch.steps[0][key]
    if not together.value.ndim or alone.value.shape != (1, *together.value.shape[1:]):
        return False
    allowing = replace(alone, noise=together.noise[row : row + 1], calibrated=False)
    return compare(allowing, together.value[row : row + 1]).code is None
