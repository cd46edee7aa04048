"""The verdict on a program: the first of its errors that a short script could show."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx

from harness.checks.outcome import Evidence
from harness.checks.setup import Setup
from harness.checks.tasks import Task
from harness.core.findings import Finding
from harness.core.job import Job
from harness.core.schema import Schema
from harness.diagnose.context import DiagnosisContext
from harness.diagnose.diagnosis import first_lead
from harness.hunting.undefined import is_undefined
from harness.pipeline import run as pipeline
from harness.pipeline.options import job_for
from harness.report.results import Report
from harness.sources.programs.cutting import replay
from harness.sources.programs.program import Program
from harness.verdict.hunts import Wrong
from harness.verdict.tolerance import allowed_error

_SILENT = "value", "shape", "dtype"
_LOUD = "invalid-model", "load-error", "run-error", "export-error", "crash", "timeout"
_NEEDS_THE_HARNESS = (
    *("inner-value", "altered-weight", "frozen-branch", "declared-shape", "no-evidence"),
    *("frozen-noise", "added-noise", "noise-distribution", "harness-error", "out-of-memory"),
)
_RULE_NOTE = "pkg.onnxscript.rewriter.rule_name"
_LARGEST_KEPT = 2**20  # bytes of a file


@dataclass(frozen=True)
class Fault:
    """`program` has the input that shows it. `root` is an operator of it that is wrong on its own,
    in a way that only shows further on. A file that `runs_right` gave PyTorch's results."""

    program: Program
    job: Job
    finding: Finding
    schema: Schema | None
    file: onnx.ModelProto | None
    wrong: Wrong | None
    root: str | None = None
    runs_right: bool = False

    @property
    def is_complex(self) -> bool:
        results = replay(self.program, self.program.trigger).final
        return self.wrong is not None and results[self.wrong.name].is_complex()


@dataclass
class Examined:
    """`marks` are the kinds of node in the file, and the rewrite rules that made them."""

    report: Report = field(default_factory=lambda: Report(()))
    fault: Fault | None = None
    marks: set[str] = field(default_factory=set)


def first_fault(program: Program, options: Mapping[str, Any], diagnoses: bool) -> Examined:
    job = job_for({"checks": ("export", "outputs", "generated"), **options, "bundles": None})
    verdict = Examined()

    def conclude(
        setup: Setup, outcomes: pipeline.Outcomes, results: pipeline.Results
    ) -> pipeline.Results:
        exported = setup.exports.get(job.modes[0])
        artifact = exported.artifact if exported else None
        file = _read(artifact.path) if artifact else None
        verdict.marks = _marks_of(file) if file else set()
        if (first := first_to_show(outcomes, results)) and setup.reference:
            task, finding, evidence = first
            if diagnoses:
                alone = {task: replace(results[task], findings=(finding,))}
                lead = first_lead(DiagnosisContext(setup, setup.reference), outcomes, alone)
                finding = lead.finding if lead else finding
            schema = artifact.schema if artifact else None
            shown = program.triggered_by(evidence.run.trial.call.tensors()) if evidence else program
            wrong = _wrong(setup, program, schema, evidence) if schema and evidence else None
            runs = {result.status for result in results.values() if result.check != "export"}
            runs_right = runs - {"skipped"} == {"passed"}
            verdict.fault = Fault(shown, job, finding, schema, file, wrong, runs_right=runs_right)
        return results

    overrides = pipeline.Overrides(conclude=conclude, remembers=False)
    verdict.report = pipeline.run(program.case(), job, overrides)
    if not verdict.fault:  # a death ends the pipeline before it concludes
        died = (f for f in verdict.report.findings if f.cause == "died" and f.severity == "error")
        verdict.fault = next((Fault(program, job, f, None, None, None) for f in died), None)
    if (fault := verdict.fault) and (fault.finding.stage == "eager" or is_undefined(fault.program)):
        verdict.fault = None
    return verdict


def first_to_show(
    outcomes: pipeline.Outcomes, results: pipeline.Results
) -> tuple[Task, Finding, Evidence | None] | None:
    """A silent error comes before a loud one."""
    found = (
        (task, finding, evidence)
        for task, result in results.items()
        for finding in result.findings
        if _can_be_shown(finding, evidence := outcomes[task].evidence.get(finding))
    )
    return min(found, key=lambda each: each[1].code not in _SILENT, default=None)


def _can_be_shown(finding: Finding, evidence: Evidence | None) -> bool:
    if finding.severity != "error" or finding.known or finding.cause in _NEEDS_THE_HARNESS:
        return False
    if finding.code not in _SILENT:
        return finding.code in _LOUD and (evidence is None or evidence.call == 1)
    if evidence is None or evidence.call > 1:
        return False
    return evidence.key is None or evidence.key.role == "user"


def _wrong(setup: Setup, program: Program, schema: Schema, evidence: Evidence) -> Wrong | None:
    keys = [port.key for port in schema.outputs]
    if (key := evidence.key) is None or key not in keys or not evidence.run.steps:
        return None
    number, expected = setup.behaviour.outputs.index(key.source), evidence.run.trial.steps[0][key]
    allowed = allowed_error(expected, setup.tolerances.of(key))
    actual = evidence.run.steps[0][key].copy()
    return Wrong(program.outputs[number], number, keys.index(key), expected, allowed, actual)


def _read(path: Path) -> onnx.ModelProto | None:
    is_small = sum(f.stat().st_size for f in path.parent.iterdir()) <= _LARGEST_KEPT
    return onnx.load(path) if is_small else None


def _marks_of(file: onnx.ModelProto) -> set[str]:
    notes = (note for node in file.graph.node for note in getattr(node, "metadata_props", ()))
    rules = {rule for note in notes if note.key == _RULE_NOTE for rule in note.value.split(", ")}
    return {node.op_type for node in file.graph.node} | rules
