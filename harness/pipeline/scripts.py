"""Judging the files that a script wrote, and naming the step that broke one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError
from harness.core.findings import Finding
from harness.core.job import Job
from harness.core.progress import step
from harness.core.project import Project
from harness.model.case import changed
from harness.pipeline.parts import verified
from harness.report.results import Report, did_not_run
from harness.sources.targets import with_functions
from harness.sources.watching.scripts import Written

_QUICK = {"diagnose": False, "bundles": None, "known_faults": None}


def options_for(name: str | None, project: Project, given: Mapping[str, Any]) -> dict[str, Any]:
    own = project.options_for(name, with_functions(given, Path.cwd()))
    options = {"isolate": True, "bundles": Path("parity-out"), **with_functions(own, project.root)}
    Job(**options)
    return options


def judged(written: Written, options: Mapping[str, Any], inputs: Sequence[Path] | None) -> Report:
    if written.case is None:
        return Report((did_not_run(written.name, written.why_not),))
    case = changed(written.case, samples=(*written.case.samples, *(inputs or ())))
    report, written = verified(case, **options), replace(written, case=case)
    errors = [f for f in report.findings if f.severity == "error" and not f.known]
    errors = [error for error in errors if error.cause != "training-mode"]  # which no step makes
    if not errors or len(written.lineage) < 2:
        return report
    step("finding the step that broke it")
    words = _breaking_step(written, errors[0], options)

    def told(finding: Finding) -> Finding:
        is_alike = finding.severity == "error" and finding.identity == errors[0].identity
        return finding.with_rows(step=words) if is_alike else finding

    results = (replace(r, findings=tuple(map(told, r.findings))) for r in report.results)
    return replace(report, results=tuple(results))


def _breaking_step(written: Written, error: Finding, options: Mapping[str, Any]) -> str:
    """The one after the last version that lacks this error."""
    assert written.case is not None
    *earlier, last = written.lineage
    suspects = [last.step]
    for version in earlier[::-1]:
        with suppress(UsageError):  # of one that could not be kept, either step may be at fault
            found = verified(written.case, **{**options, **_QUICK, "onnx": version.path}).findings
            if not any(f.severity == "error" and f.identity == error.identity for f in found):
                return f"it is broken as written by {' or '.join(suspects)}, and was not before"
            suspects = []
        suspects.insert(0, version.step)
    return f"{earlier[0].step} has this bug already"
