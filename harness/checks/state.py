"""The `state` check: over several calls, the file changes what the model changes."""

from collections.abc import Iterator, Sequence

from harness.checks import advice
from harness.checks.feedback import check_feedback
from harness.checks.file_runs import FileRun
from harness.checks.observed import Observed
from harness.checks.outcome import Evidence, Outcome, on_input, title, worded
from harness.checks.outputs import later_shape_faults
from harness.core.errors import UnsupportedError
from harness.core.findings import NO_STATE, Finding
from harness.core.schema import Key, Schema
from harness.core.wording import listed
from harness.model.behaviour import CALLS
from harness.reference.trials import Reference
from harness.verdict.judge import Difference
from harness.verdict.severity import graded
from harness.verdict.tolerance import Tolerances


def check_state(seen: Observed, tolerances: Tolerances) -> Outcome:
    reference, has_feedback = seen.reference, bool(seen.setup.rollouts)
    if not (reference.is_stateful or has_feedback):
        raise UnsupportedError(NO_STATE)
    outcome = Outcome()
    if reference.is_stateful:
        outcome = _check_calls(reference, seen.schema, seen.runs, tolerances)
    if has_feedback and not outcome.errors:
        outcome.join(check_feedback(reference, seen.schema, seen.rollouts, tolerances))
    return outcome


def _check_calls(
    reference: Reference, schema: Schema, runs: Sequence[FileRun], tolerances: Tolerances
) -> Outcome:
    outcome = Outcome()
    drifts: list[tuple[Evidence, Finding]] = []
    for run in runs:
        drifts += _drifts(outcome, reference, schema, run, tolerances)
        if run.failure:
            call = len(run.steps) + 1
            outcome.add(on_input(run.failure, run.trial, call), Evidence(run, None, call))
        for _, finding in later_shape_faults(run, schema):
            outcome.add(on_input(finding, run.trial))
        if (calls := len(run.trial.steps)) < CALLS:
            outcome.notes.append(
                f"the eager model refuses call {calls + 1}, so {calls} were compared"
            )

    lost = [key for key in schema.dropped if key in reference.behaviour.changed]
    later = next((seen for seen, _ in drifts if seen.call > 1), None)
    effect = later and later.key and f"{title(later.key, schema)} is wrong from call {later.call}"
    for key in schema.dropped:
        finding = _dropped(
            key, key in lost, effect or None, advice.for_training(reference.behaviour)
        )
        outcome.add(finding, Evidence(runs[0], key, len(runs[0].trial.steps), is_dropped=True))
    for seen, finding in drifts:
        if seen.call == 1 or not lost:  # later calls only show the loss again
            outcome.add(finding, seen)
    return outcome


def _drifts(
    outcome: Outcome, reference: Reference, schema: Schema, run: FileRun, tolerances: Tolerances
) -> Iterator[tuple[Evidence, Finding]]:
    """The first call on which each value is wrong. An output wrong on call 1 is not our matter."""
    wrong, verdict = set[Key](), run.verdict(tolerances)
    for number, key in verdict.places:
        if key in wrong or key not in run.steps[number]:
            continue
        comparison, is_ours = verdict.of(number, key), key.role != "user" or number > 0
        if is_ours:
            outcome.compared(comparison)
        wrong |= {key} if comparison.code else set()
        if comparison.code and is_ours:
            finding = worded(Difference("state", key, number + 1, comparison), schema, reference)
            finding = finding.reworded("on call 1, " * (not number) + finding.headline)
            remedy = _hidden_state_advice(reference) if number else None
            yield (
                Evidence(run, key, number + 1),
                on_input(finding, run.trial).with_rows(next=remedy),
            )


def _dropped(key: Key, has_changed: bool, effect: str | None, remedy: str | None) -> Finding:
    what = f"its input {key.source} in place" if key.role == "mutated-input" else key.source
    headline = f"the model changes {what}, and the file drops the change"
    if not has_changed:
        headline = (
            f"the model writes to {what}, and the file drops the write; no value changed here"
        )
    finding = Finding("state", key.source, headline, cause="dropped-state")
    finding = graded(finding, None if has_changed else "no value changed")
    return finding.with_rows(effect=effect if has_changed else None, next=remedy or advice.LIFT)


def _hidden_state_advice(reference: Reference) -> str | None:
    behaviour = reference.behaviour
    if behaviour.written and not behaviour.python_state:
        return None
    where = listed(behaviour.python_state) or "something that is not a tensor of the model"
    return (
        f"forward changes {where}, which no exporter sees; keep it in a buffer that exists "
        "before the first call"
    )
