"""The part of the `state` check in which outputs feed inputs."""

from collections.abc import Sequence

from harness.checks.file_runs import FileRun
from harness.checks.outcome import (
    Evidence,
    Outcome,
    describe_input,
    on_input,
    worded,
)
from harness.checks.outputs import later_shape_faults
from harness.core.schema import Schema
from harness.core.wording import listed
from harness.reference.trials import Reference
from harness.verdict.tolerance import Tolerances


def check_feedback(
    reference: Reference, schema: Schema, runs: Sequence[FileRun], tolerances: Tolerances
) -> Outcome:
    """Each side runs on its own earlier outputs, and they must agree on every call."""
    outcome = Outcome()
    compared = [r for r in runs if _check(outcome, reference, schema, r, tolerances)]
    if not compared:
        return Outcome(skipped="the file is already wrong on the first call")
    if len(compared) < len(runs):
        outcome.notes.append("left out: the starts on which the first call is already wrong")
    cut = [
        len(r.trial.steps) for r in compared if len(r.trial.steps) < getattr(r.trial, "planned", 0)
    ]
    calls = min(cut, default=max(len(r.trial.steps) for r in compared))
    if cut:
        outcome.notes.append(f"the eager model refuses call {calls + 1}")
    if not outcome.findings:
        outcome.notes.append(f"{calls} calls, each side on its own outputs{_choices(compared)}")
    return outcome


def _check(
    outcome: Outcome, reference: Reference, schema: Schema, run: FileRun, tolerances: Tolerances
) -> bool:
    """False if the first call is wrong, which the `outputs` check reports."""
    found = (verdict := run.verdict(tolerances)).differences
    if not run.steps or any(difference.call == 1 for difference in found):
        return False
    for number, key in (place for place in verdict.places if place[0]):
        outcome.compared(verdict.of(number, key))
    if found and (first := found[0]).key:  # the rest of that call has the same cause
        others = [difference.key.source for difference in found[1:] if difference.key]
        parted = next(((c, name) for c, name, same in run.choices if not same), None)
        finding = worded(first, schema, reference).with_rows(
            also=listed(others),
            input=describe_input(run.trial),
            effect=parted and f"the file's outputs give another {parted[1]} for call {parted[0]}",
        )
        outcome.add(finding, Evidence(run, first.key, first.call))
    elif run.failure:
        call = len(run.steps) + 1
        seen = None if run.failure.code == "state" else Evidence(run, None, call)
        outcome.add(on_input(run.failure, run.trial, call), seen)
    for call, finding in later_shape_faults(run, schema):
        outcome.add(on_input(finding, run.trial, call))
    return True


def _choices(runs: Sequence[FileRun]) -> str:
    choices = [choice for run in runs for choice in run.choices]
    if not choices:
        return ""
    parted = [name for _, name, same in choices if not same]
    if not parted:
        return f", with the same {listed(dict.fromkeys(name for _, name, _ in choices))}"
    return (
        f"; {len(parted)} times a near tie gave another {listed(dict.fromkeys(parted))}, and "
        "both went on with PyTorch's"
    )
