"""`fix` with `precision`: from a verified float32 file to a verified half or quantized one."""

from pathlib import Path
from typing import Any

from harness.artifact.file import Artifact
from harness.checks.file_runs import feed
from harness.core.errors import FaultError, UsageError
from harness.core.findings import Finding
from harness.core.job import Job
from harness.core.progress import step
from harness.core.scores import THRESHOLDS
from harness.fixing.attempts import Attempts
from harness.fixing.lowering import Lowering
from harness.fixing.result import FixResult
from harness.fixing.steps import step_between, with_what_was_tried
from harness.precision.converting import Converter

_ROUNDS = 4  # of a search and a check on a new seed


def lowered(attempts: Attempts, job: Job, original: Path, deadline: float) -> FixResult:
    """Its `path` is still among the attempts."""
    before = attempts.measured(original, {"precision": "full"})
    assert before.file is not None
    converter = Converter(original, attempts.new_folder(), job, _calibration(attempts, before.file))
    if not converter.nodes:
        raise UsageError("The model has no weights that onnxruntime can quantize.")
    lowering, kept = Lowering(attempts, before.file, converter, deadline), frozenset[str]()
    whole: dict[str, Any] = {
        "precision": job.precision,
        "examples": job.examples or None,
        "diagnose": False,
    }
    whole["thresholds"] = vars(THRESHOLDS[str(job.precision)]) | dict(job.thresholds)
    options, seed = whole | {"checks": ["outputs"], "examples": 0}, job.seed
    report = before.report
    try:
        for _ in range(_ROUNDS):
            kept, path, report = lowering.run(kept, options)
            if not report.ok:
                break
            step("verifying the file on a new seed")
            options = whole | {"seed": (seed := (seed + 1) % 2**63)}
            report = attempts.of_finished(path, options)
            if report.ok and kept < converter.nodes.keys():
                after = attempts.measured(path, whole | {"seed": seed})
                remedy = f"convert to {job.precision}, and keep {len(kept)} of "
                remedy += f"{len(converter.nodes)} nodes in float32"
                fault = (
                    f"with no node kept, {lowering.tried[0].partition(': ')[2]}" if kept else "none"
                )
                steps = (step_between(before, after, fault, remedy),)
                assert after.bytes and before.bytes  # noqa: PT018
                in_order = tuple(name for name in converter.nodes if name in kept)
                return FixResult(
                    report, path, steps, kept=in_order, size=after.bytes / before.bytes
                )
            if report.ok:
                raise FaultError(
                    Finding(
                        "export-error",
                        "fix",
                        "only a file with every node in float32 passes",
                        cause="not-written",
                    )
                )
    except FaultError as fault:
        return FixResult(with_what_was_tried(report, fault.finding, lowering.tried))
    return FixResult(with_what_was_tried(report, None, lowering.tried))


def _calibration(attempts: Attempts, file: Artifact) -> list[dict[str, Any]]:
    reference = attempts.reference.latest
    assert reference is not None
    calls = reference.model.call, *reference.samples
    return [{p.name: feed(p, reference.model, call) for p in file.schema.inputs} for call in calls]
