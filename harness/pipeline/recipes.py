"""Verifying with a recipe, and telling which of its steps are no longer needed."""

from dataclasses import replace
from typing import Any

from harness.core.findings import Finding
from harness.core.progress import step
from harness.model.case import Case
from harness.pipeline import run as pipeline
from harness.pipeline.options import job_for
from harness.pipeline.run import Overrides
from harness.reference.trials import Reference
from harness.report.results import Report
from harness.verdict.severity import graded, strictly

_DECIDING = "torch", "onnxscript", "onnxruntime"


class OneReference:
    """The eager side, made once for many runs of one case."""

    def __init__(self) -> None:
        self.latest: Reference | None = None
        self._made_from = ""

    def __call__(self, case: Case, seed: int) -> Reference:
        if not (self.latest and self.latest.seed == seed and self._made_from == _identity(case)):
            self.latest = None  # before the next model is built
            self.latest, self._made_from = Reference(case, seed), _identity(case)
        return self.latest


def _identity(case: Case) -> str:
    return repr((case.input_names, case.output_names, case.dynamic_axes, case.valid))


def run_case(case: Case, options: dict[str, Any]) -> Report:
    """A large model is exported again for each step only once a version has changed."""
    job = job_for(options, case.fitted_to)
    if job.recipe is None:
        return pipeline.run(case, job)
    overrides = Overrides(reference := OneReference())
    report = pipeline.run(case, job, overrides)
    is_same = all(report.environment[k] == job.recipe.environment.get(k) for k in _DECIDING)
    is_costly = not reference.latest or (is_same and reference.latest.behaviour.work.is_large)
    if not report.ok or is_costly or "export" not in job.checks:
        return report
    findings = []
    for remedy in job.recipe.steps:
        step(f"seeing whether a step is still needed: {remedy}")
        plain: dict[str, Any] = {
            "recipe": job.recipe.without(remedy),
            "checks": None,
            "diagnose": False,
        }
        plain |= {"bundles": None, "known_faults": None, "examples": job.examples or None}
        if pipeline.run(case, job_for(options | plain), overrides).ok:
            text = f"the export passes without this step of the recipe: {remedy}"
            finding = graded(Finding("export-error", "recipe", text, cause="needless-step"))
            findings.append(finding.with_rows(next="run `onnx-parity fix` again"))
    first, *others = report.results
    findings = [strictly(f, job.strict) for f in findings]
    return replace(report, results=(first.with_findings([*first.findings, *findings]), *others))
