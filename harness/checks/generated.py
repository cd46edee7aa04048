"""The `generated` check: the file also agrees on inputs that the example does not show."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from harness.checks.file_runs import FileRun
from harness.checks.outcome import Evidence, Outcome, ToleranceOf, title
from harness.checks.outputs import subject_of
from harness.core.findings import Code, Finding
from harness.core.measure.compare import Comparison, compare
from harness.core.measure.tolerance import is_plainly_right
from harness.core.schema import Key, Schema
from harness.model.inputs.literal import spell
from harness.reference.trials import Reference

_FEWEST_SHARE = 0.1  # of the plausible inputs; with less compared, the check has not run
_GROSS = 3  # times the allowance; a stretched example is not quite real data
_MOST_LINES = 8
_ADVICE = "give the inputs a range or a strategy with Case(domains=...)"


@dataclass(frozen=True)
class Difference:
    """How the file is wrong on one input. `key` is None if it failed to run."""

    code: Code
    key: Key | None
    call: int
    comparison: Comparison = field(default_factory=Comparison)


@dataclass(frozen=True)
class Failure:
    """`extreme` says why the input is not plausible, if it is not."""

    run: FileRun
    difference: Difference
    extreme: str | None
    unshrunk: "Failure | None" = None
    is_by_size: bool = False

    @property
    def evidence(self) -> Evidence:
        is_gross = self.is_by_size and self.difference.comparison.excess > _GROSS
        unshrunk = self.unshrunk.evidence if self.unshrunk else None
        return Evidence(
            self.run,
            self.difference.key,
            self.difference.call,
            is_gross_by_size=is_gross,
            unshrunk=unshrunk,
        )


@dataclass
class SearchResult:
    """`compared` and `discarded` count all inputs; the `plausible` counts leave out extremes."""

    failures: list[Failure] = field(default_factory=list)
    compared: int = 0
    discarded: int = 0
    plausible_compared: int = 0
    plausible_discarded: int = 0
    excused: int = 0
    notes: list[str] = field(default_factory=list)
    skipped: str | None = None


def differences(
    run: FileRun, tolerance_of: ToleranceOf, left_out: Collection[Key] = ()
) -> tuple[list[Difference], int]:
    """The first call on which each value is wrong, and the number of elements excused."""
    found: dict[Key | None, Difference] = {}
    excused = 0
    for call, (step, actuals) in enumerate(zip(run.trial.steps, run.steps, strict=False), 1):
        for key, expected in step.items():
            if key in found or key in left_out or (key not in actuals and key.role != "user"):
                continue
            comparison = Comparison("missing-output", "is not returned by the file")
            if key in actuals:
                if tolerance_of(key) is None and is_plainly_right(expected, actuals[key]):
                    continue
                comparison = compare(expected, actuals[key], tolerance_of(key))
            excused += comparison.excused
            if comparison.code:
                is_state = key.role != "user" or call > 1
                found[key] = Difference(
                    "state" if is_state else comparison.code, key, call, comparison
                )
        if found:
            break  # later calls only inherit it
    if run.failure and not found:
        found[None] = Difference(run.failure.code, None, len(run.steps) + 1)
    return list(found.values()), excused


def check_generated(reference: Reference, schema: Schema, searched: SearchResult) -> Outcome:
    outcome = Outcome(skipped=searched.skipped, excused=searched.excused)
    if searched.skipped:
        return outcome
    outcome.examples, outcome.discarded = searched.compared, searched.discarded
    for failure in searched.failures:
        finding = _finding(reference, schema, failure)
        outcome.findings.append(finding)
        outcome.evidence[finding] = failure.evidence

    kept, refused = searched.plausible_compared, searched.plausible_discarded
    mostly = (
        f"the eager model refused {refused} of {kept + refused} plausible inputs, so they were "
        "discarded"
    )
    has_error = any(failure.extreme is None for failure in searched.failures)
    if not has_error and (not kept or kept < _FEWEST_SHARE * (kept + refused)):
        outcome.skipped = f"{mostly}; {_ADVICE}" if refused else "no input could be varied"
    elif refused > kept:
        outcome.notes.append(mostly)
        outcome.add(Finding("value", "inputs", mostly, "warning").with_rows(next=_ADVICE))
    outcome.notes += searched.notes
    return outcome


def _finding(reference: Reference, schema: Schema, failure: Failure) -> Finding:
    run, difference = failure.run, failure.difference
    if difference.key is None:
        assert run.failure is not None
        finding = run.failure
    else:
        headline = f"{title(difference.key, schema)} {difference.comparison.headline}"
        is_first_state = difference.code == "state" and difference.call == 1
        finding = Finding(
            difference.code,
            subject_of(difference.key, reference),
            headline,
            cause="wrong-state" if is_first_state else None,
        )
    if difference.call > 1:
        finding = finding.reworded(f"on call {difference.call}, {finding.headline}")
    lines = spell(run.trial.calls[: difference.call], reference.model.call)
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more"]
    return replace(finding, severity="warning" if failure.extreme else "error").with_rows(
        worst=difference.comparison.worst,
        input="\n".join(lines) + f"  ({run.trial.label})",
        extreme=failure.extreme and f"{failure.extreme}, so this is a warning",
    )
