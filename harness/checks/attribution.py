"""Telling the faults of a graph pass from those that the export had before it."""

from collections.abc import Iterable
from dataclasses import replace

from harness.core.findings import Finding
from harness.report.results import Result

_INHERITED = "The export has this fault before the pass."


def attributed(result: Result, before: Iterable[Result]) -> Result:
    """A fault that the plain export has too is known."""
    place = result.mode, result.provider, result.check
    same = [r for r in before if (r.mode, r.provider, r.check) == place]
    had = {f.identity for r in same for f in r.findings if f.severity == "error"}

    def attribute(finding: Finding) -> Finding:
        is_inherited = not finding.known and finding.identity in had
        return replace(finding, known=_INHERITED) if is_inherited else finding

    if any(f.code == "export-error" and attribute(f).known for f in result.findings):
        why = f"the pass had no file to work on: {result.findings[0].message}"
        return replace(result, status="skipped", reason=why, findings=())
    return result.with_findings(map(attribute, result.findings))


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
        why = "optimize: the export does not have this fault before the pass"
        return finding.without_rows(*moot).with_rows(stage=why)

    return replace(result, findings=tuple(map(blame, result.findings)))
