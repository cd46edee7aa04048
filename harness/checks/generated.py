"""The `generated` check: the file also agrees on inputs that the example does not show."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from harness.checks.coverage import coverage_of, frozen_branches
from harness.checks.differences import Failure, SearchResult
from harness.checks.observed import Observed
from harness.checks.outcome import Outcome, subject_of, worded
from harness.checks.providers import compare_with_cpu
from harness.core.budget import SPENT, OutOfBudget
from harness.core.findings import Finding
from harness.core.providers import CPU
from harness.core.schema import Schema
from harness.core.wording import listed
from harness.model.inputs.literal import spell
from harness.reference.trials import Reference
from harness.verdict.constants import LITTLE
from harness.verdict.severity import graded
from harness.verdict.tolerance import Tolerances

_MOST_LINES = 8
_ADVICE = "give the inputs a range or a strategy with Case(domains=...)"


def check_generated(seen: Observed, tolerances: Tolerances) -> Outcome:
    searched = seen.search
    outcome = _outcome(seen.reference, seen.schema, searched)
    if not searched.skipped:
        outcome.coverage = coverage_of(seen)
        outcome.explained_by.update(["distributions"] * bool(seen.pairing.sources))
        outcome.findings += frozen_branches(seen)
    is_elsewhere = seen.provider is not None and seen.provider.name != CPU.name
    if is_elsewhere and not all(failure.doubt for failure in searched.failures):
        with suppress(OutOfBudget):
            return compare_with_cpu(
                outcome, _outcome(seen.reference, seen.schema, seen.search_on_cpu)
            )
    return outcome


def _outcome(reference: Reference, schema: Schema, searched: SearchResult) -> Outcome:
    outcome = Outcome(
        skipped=searched.skipped, excused=searched.excused, explained_by={*searched.explained_by}
    )
    if searched.skipped:
        return outcome
    outcome.examples, outcome.discarded = searched.compared, searched.discarded
    for failure, others in _grouped(searched.failures):
        also = listed(subject_of(f.difference.key, reference) for f in others if f.difference.key)
        finding = _finding(reference, schema, failure).with_rows(also=also)
        outcome.findings.append(finding)
        outcome.evidence[finding] = failure.evidence

    kept, refused = searched.plausible_compared, searched.plausible_discarded
    mostly = (
        f"the eager model refused {refused} of {kept + refused} plausible inputs, so they were "
        "discarded"
    )
    has_error = any(failure.doubt is None for failure in searched.failures)
    if not has_error and (not kept or kept < LITTLE * (kept + refused)):
        outcome.skipped = f"{mostly}; {_ADVICE}" if refused else "no input could be varied"
    elif refused > kept:
        outcome.notes.append(mostly)
        outcome.add(
            graded(Finding("value", "inputs", mostly, cause="weak-evidence")).with_rows(
                next=_ADVICE
            )
        )
    if searched.is_cut_short:
        told = f"{SPENT} after {searched.compared} generated inputs"
        outcome.skipped = None if has_error else told
        outcome.notes.append(told)
    if searched.is_undecided and not has_error:
        text = f"{SPENT} before a difference on a generated input could be checked"
        outcome.add(graded(Finding("value", "inputs", text, cause="no-evidence")))
        outcome.skipped = text
    outcome.notes += searched.notes
    return outcome


def _grouped(failures: Sequence[Failure]) -> Iterator[tuple[Failure, list[Failure]]]:
    """One kind of extreme input is one warning, however many outputs show it."""
    groups: dict[object, list[Failure]] = {}
    for number, failure in enumerate(failures):
        kind = (failure.difference.code, failure.doubt.why) if failure.doubt else number
        groups.setdefault(kind, []).append(failure)
    return ((first, others) for first, *others in groups.values())


def _finding(reference: Reference, schema: Schema, failure: Failure) -> Finding:
    run, difference = failure.run, failure.difference
    if difference.key:
        finding = worded(difference, schema, reference)
    else:
        assert run.failure is not None
        call = f"on call {difference.call}, " * (difference.call > 1)
        finding = run.failure.reworded(call + run.failure.headline)
    lines, doubt = spell(run.trial.calls[: difference.call], reference.model.call), failure.doubt
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more"]
    return graded(finding, doubt.rule if doubt else None).with_rows(
        input="\n".join(lines) + f"  ({run.trial.label})",
        extreme=f"{doubt.why}, so this is a warning" if doubt else None,
    )


def errors_of_the_search(seen: Observed) -> Outcome:
    found = _outcome(seen.reference, seen.schema, seen.explored)
    return Outcome(found.errors, evidence=found.evidence)
