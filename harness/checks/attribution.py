"""Telling the faults of a graph pass from those that the export had before it."""

from collections.abc import Mapping
from dataclasses import replace

from harness.checks.outcome import Outcome
from harness.checks.tasks import Task
from harness.core.findings import Finding
from harness.report.results import Result

_INHERITED = "The export has this bug before the pass."
_BEYOND = "beyond", "the export is wrong already; these figures have its own error taken off"


def add_own_errors(
    outcomes: Mapping[Task, Outcome],
    discounted: Mapping[Task, Outcome],
    before: Mapping[Task, Result],
) -> None:
    """`discounted` are the same checks, once the export's own errors are taken off the results."""
    for task in outcomes.keys() & discounted.keys():
        outcome, had = outcomes[task], _errors_of(before.get(task))
        for error in discounted[task].errors:
            evidence = discounted[task].evidence.get(error)
            is_told = error.identity in {f.identity for f in outcome.errors} - had.keys()
            has_run = evidence and evidence.run.feeds and not evidence.is_dropped
            if evidence and has_run and not is_told:
                outcome.findings.insert(0, own := error.with_rows(**dict([_BEYOND])))
                outcome.evidence[own], outcome.skipped = evidence, None


def attributed(result: Result, before: Result | None) -> Result:
    """A fault that the plain export has too is known."""
    had = _errors_of(before)

    def attribute(finding: Finding) -> Finding:
        earlier = had.get(finding.identity)
        if earlier is None or earlier.cause != finding.cause:
            return finding
        if _BEYOND in finding.rows:  # an entry for the export's fault does not cover it
            return replace(finding, known=None) if finding.known == earlier.known else finding
        return replace(finding, known=finding.known or _INHERITED)

    findings = [*map(attribute, result.findings)]
    if any(f.code == "export-error" and f.known == _INHERITED for f in findings):
        why = f"the pass had no file to work on: {result.findings[0].message}"
        return replace(result, status="skipped", reason=why, findings=())
    return result.with_findings(findings)


def _errors_of(result: Result | None) -> dict[tuple[str, str], Finding]:
    return {f.identity: f for f in (result.findings if result else ()) if f.severity == "error"}


def blamed(result: Result) -> Result:
    """The errors that are left after `attributed` are the pass's."""

    def blame(finding: Finding) -> Finding:
        if finding.severity != "error" or finding.known or finding.subject == "pass":
            return finding
        if finding.stage is not None:
            return finding.with_rows(before="the pass, it is right")
        # A diagnosis takes the file for one made elsewhere, so its stage and remedy miss the point.
        details = finding.diagnosis
        moot = (
            ("stage", dict(finding.rows).get("stage")),
            ("next", details.remedy if details else None),
        )
        finding = replace(
            finding, stage="optimize", diagnosis=details and replace(details, remedy=None)
        )
        why = "optimize: the export does not have this bug before the pass"
        return finding.without_rows(*moot).with_rows(stage=why)

    return replace(result, findings=tuple(map(blame, result.findings)))


def counted_in_full(result: Result) -> Result:
    """For a file that ships, where it is no excuse that a fault is not the pass's."""

    def count(finding: Finding) -> Finding:
        if finding.known != _INHERITED:
            return finding
        return replace(finding, known=None).with_rows(before="the pass, the export has it too")

    is_excused = any(finding.known == _INHERITED for finding in result.findings)
    return result.with_findings(map(count, result.findings)) if is_excused else result
