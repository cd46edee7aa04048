"""Restoring a file's ties and names, and keeping the result only if it verifies."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from harness.artifact.bind import bind
from harness.artifact.file import Record, data_files
from harness.artifact.restoring.steps import Repairs, repair_graph
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import Storage, save_graph
from harness.core.errors import FaultError, UsageError
from harness.core.findings import Finding
from harness.core.outputs import ONNX, check_data, check_outputs
from harness.core.progress import LOG
from harness.core.schema import Schema
from harness.core.staging import staged
from harness.model.behaviour import observe
from harness.model.case import Case
from harness.model.loading import load
from harness.pipeline import run as pipeline
from harness.pipeline.options import job_for
from harness.pipeline.parts import verified
from harness.report.results import Report, Result
from harness.verdict.severity import strictly


class _NotWrittenError(Exception):
    """Leaves `staged` without replacing anything."""


def repaired(
    case: Case,
    source: Path,
    target: Path,
    storage: Storage,
    keeps_layout: bool,
    names: bool,
    options: dict[str, Any],
) -> Report:
    options = {"diagnose": False} | options  # it would export the model again
    job = job_for(options, source)
    pipeline.builder_for(case.name, job)  # refuses a bad known-fault file before the work
    graph = load_graph(source)
    if Record.read_from(graph).pending:
        raise UsageError(f"{source} is still waiting for its weights. Call attach_weights first.")
    data = data_files(graph)
    if keeps_layout and data:
        storage = replace(storage, layout="one-file")

    is_in_place = target.resolve() == source.resolve()
    inputs = [] if is_in_place else [source, *data]
    check_outputs([(target, ONNX)], inputs)
    if storage.layout:
        check_data(target, inputs)
    try:
        with staged(target, inputs) as file:
            repairs = _write_repaired(case, graph, file, storage, names)
            del graph
            LOG.info("verifying %s", target.name)
            report = verified(case, onnx=file, **options)
            if why := _why_refuse(case, source, report, options):
                raise _NotWrittenError(why)
    except _NotWrittenError as why:
        refusal = Finding(
            "export-error", "repair", f"{target} was not written: {why}", cause="not-written"
        )
        return _amended(report, "export", [refusal])
    left = [strictly(f, job.strict) for f in repairs.left]
    report = _amended(report, "ties", [finding for finding in left if finding.code == "tie"])
    report = _amended(report, "names", [finding for finding in left if finding.code == "name"])
    return _amended(report, "export", [], str(repairs))


def _write_repaired(
    case: Case, graph: ir.Model, file: Path, storage: Storage, names: bool
) -> Repairs:
    LOG.info("repairing")
    behaviour = observe(model := load(case))
    try:
        schema = bind(graph, model, behaviour, Record.read_from(graph), in_model_order=False)
    except FaultError:
        schema = Schema((), ())  # the verification will report it
    repairs = repair_graph(graph, schema, model, behaviour, names)
    save_graph(graph, file, storage)
    return repairs


def _why_refuse(case: Case, source: Path, report: Report, options: dict[str, Any]) -> str | None:
    failed = [result for result in report.results if result.status == "failed"]
    if failed:
        LOG.info("verifying %s, to see which bugs it had", source.name)
        checks = [result.check for result in failed]
        before = _errors(verified(case, onnx=source, checks=checks, **options).results)
        if new := [key for key in _errors(failed) if key not in before]:
            _, _, code, subject = new[0]
            return f"the repaired file has a {code} error in {subject} that {source.name} has not"
    is_in_doubt = any(result.check in ("export", "outputs") for result in failed)
    if (
        is_in_doubt
        and not verified(_example_only(case), onnx=source, checks=["outputs"], **options).ok
    ):
        return f"{source.name} itself fails on the example inputs, so no repair can be verified"
    runs = [result for result in report.results if result.check in ("outputs", "state")]
    if all(result.status == "skipped" for result in runs):
        return f"it could not be run: {runs[0].reason}"
    return None


def _example_only(case: Case) -> Case:
    """A file that is right on the example is this model's, whatever it does at other sizes."""
    case = copy.copy(case)
    case.dynamic_shapes, case.dynamic_axes, case.samples = None, {}, ()
    return case


def _errors(results: Iterable[Result]) -> list[tuple[str, str | None, str, str]]:
    return [
        (result.check, result.provider, finding.code, finding.subject)
        for result in results
        for finding in result.findings
        if finding.severity == "error"
    ]


def _amended(report: Report, check: str, findings: list[Finding], note: str = "") -> Report:
    def amend(result: Result) -> Result:
        reason = "; ".join(filter(None, (result.reason, note))) or None
        return replace(result, reason=reason).with_findings([*findings, *result.findings])

    return replace(
        report, results=tuple(amend(r) if r.check == check else r for r in report.results)
    )
