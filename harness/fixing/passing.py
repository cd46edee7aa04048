"""`fix` with `graph_pass`: from a verified file to one that is verified after the pass."""

from dataclasses import replace

from harness.core.job import Job
from harness.fixing.attempts import Attempts
from harness.fixing.result import FixResult


def passed(attempts: Attempts, job: Job, mended: FixResult) -> FixResult:
    """Every fault fails here, since the file had none before."""
    assert mended.path is not None
    options = {"graph_pass": job.graph_pass, "seed": (job.seed + 1) % 2**63}
    after = attempts.measured(
        mended.path, options | {"examples": job.examples or None}, checks=None
    )
    if not (after.report.ok and after.file):
        return FixResult(after.report)
    return replace(mended, report=after.report, path=after.file.path)
