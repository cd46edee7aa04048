"""One case of a hunt, from its name to plain data. It runs in the supervised child."""

import inspect
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch

from harness.core.errors import UsageError, one_line, summarise
from harness.core.job import Job, providers_in
from harness.core.wording import without_folders
from harness.exporters.dispatch import check_present
from harness.exporters.registry import exporter_for
from harness.hunting.causes import cause_of, glance, only_lacks_support
from harness.hunting.excuses import excuse_for
from harness.hunting.judging import Examined, Fault, first_fault
from harness.hunting.scripts import graph_script, pytorch_script
from harness.hunting.shrinking import shrink
from harness.hunting.store.entry import (
    FROM_PYTORCH,
    SCRIPT,
    TENSORS,
    CatalogueEntry,
    NewEntry,
)
from harness.hunting.store.log import LogLine, Trail
from harness.pipeline.options import job_for
from harness.report.results import environment
from harness.runtime.registry import runtime_of
from harness.sources.programs.drawn.drawing import ProgramBuilder
from harness.sources.programs.drawn.registry import SOURCES, program_of, source_called
from harness.sources.programs.program import Program
from harness.sources.targets import with_functions

_OPSETS = {"dynamo": (None,) * 6 + (18, 21, 23), "torchscript": (None,) * 6 + (11, 13, 14, 17)}
_USUAL = {"examples": 16, "timeout": 20, "diagnose": 30, "providers": ["cpu"]}
_SHRINK_SECONDS = 60


def survey(
    sources: Sequence[str], exporters: Sequence[str], typed: Mapping[str, Any]
) -> tuple[list[Trail], dict[str, Any]]:
    """Every trail, and the versions. Refuses what could not be hunted."""
    for exporter in exporters:
        job = job_for(options_for({**typed, "exporter": exporter}))
        check_script_can(job)
        check_present(exporter_for(job.exporter))
    families = ((s, family) for s in sources or SOURCES for family in source_called(s).families())
    trails = [Trail(*family, exporter) for family in families for exporter in exporters]
    return trails, environment(job.seed, runtime_of(job).versions())


def options_for(typed: Mapping[str, Any]) -> dict[str, Any]:
    options = {**_USUAL, **typed}
    if options.pop("runtime", None):
        # Lower precision would be found in every program, and hide all else.
        named = [p for p in providers_in(typed) if p.required]
        exact = ((p.other.exact if p.other else {}) | p.own_options for p in named)
        options["providers"] = [p.with_options(**next(exact)) for p in named]
    return with_functions(options, Path.cwd())


def check_script_can(job: Job) -> None:
    if job.exporter == "dynamo_export" or len(job.providers) > 1:
        raise UsageError("A script takes one provider, and any exporter but dynamo_export.")
    if job.graph_pass:
        try:
            inspect.signature(job.graph_pass).bind("model")
        except TypeError as error:
            raise UsageError(f"The pass must take one argument, a ModelProto: {error}.") from None
    if why := runtime_of(job).why_unavailable(job.providers[0]):
        raise UsageError(why)


def examine(
    trail: Trail, number: int, typed: Mapping[str, Any], glances: Collection[str]
) -> tuple[LogLine, NewEntry | None]:
    """A fault with one of the `glances` is a repeat, and is not shrunk again."""
    logging.getLogger("onnx_ir").setLevel(logging.ERROR)  # it warns of each invalid file
    seed, typed = f"{typed['seed']}/{trail.exporter}", {**typed, "exporter": trail.exporter}
    opsets = _OPSETS.get(trail.exporter, (None,)) if number else (None,)
    typed.setdefault("opset", ProgramBuilder(f"{seed}/{trail.family}/{number}").choice(opsets))
    attempt, options = LogLine(trail, number, "skipped"), options_for(typed)
    try:
        if (program := program_of(trail.source, trail.family, number, seed)) is None:
            return replace(attempt, reason="it is random, or has no dense result"), None
        verdict = first_fault(program, options, diagnoses=False)
    except Exception as error:  # torch's samples raise all kinds
        return replace(attempt, reason=summarise(error)), None
    attempt = replace(attempt, marks=tuple(sorted(verdict.marks)))
    if (fault := verdict.fault) is None:
        return _without_a_fault(attempt, verdict), None
    attempt = replace(attempt, reason=one_line(fault.finding.headline))
    if _is_not_the_providers(fault.program, options):
        return replace(attempt, reason="it fails on the CPU provider too"), None
    first_glances = {glance(fault)}
    if not only_lacks_support(fault) and first_glances.isdisjoint(glances):
        fault = first_fault(fault.program, options | {"examples": 0}, diagnoses=True).fault or fault
    first_glances = {*first_glances, glance(fault)} - {None}
    if known := next((seen for seen in first_glances if seen in glances), None):
        return replace(attempt, outcome="repeat", glances=(known,)), None
    if not only_lacks_support(fault):
        fault = shrink(fault, options, _SHRINK_SECONDS)
    if only_lacks_support(fault):
        return replace(attempt, outcome="unsupported"), None
    if excuse := excuse_for(fault):
        return replace(attempt, reason=f"{excuse}: {attempt.reason}"), None
    draft = draft_of(fault, typed, f"{trail.source} {trail.family} {number}")
    seen = tuple(sorted(map(str, first_glances)))
    return replace(attempt, outcome="found", cause=draft.entry.cause.name, glances=seen), draft


def draft_of(fault: Fault, typed: Mapping[str, Any], origin: str) -> NewEntry:
    cause, finding = cause_of(fault), fault.finding
    script, stored = pytorch_script(fault, typed)
    tensors = {key: tensor.contiguous() for key, tensor in stored.items()}
    beside = {TENSORS: safetensors.torch.save(tensors)} if stored else {}
    other = fault.job.providers[0].other
    beside |= {file.name: file.read_bytes() for file in (other.files if other else ())}
    choices = [{SCRIPT: script.encode(), **beside}]
    if cause.stage.startswith("runtime") and (graph := graph_script(fault)):
        choices.insert(0, {SCRIPT: graph.encode(), FROM_PYTORCH: script.encode(), **beside})
    rows = dict(finding.rows)
    if fault.job.graph_pass:
        node = f"; the first wrong node is {rows['node']}" if "node" in rows else ""
        rows["stage"] = f"the pass: the export is right before it{node}"
    entry = CatalogueEntry(
        cause,
        headline=without_folders(one_line(finding.headline)),
        operators=(fault.root,) if fault.root else tuple(fault.program.operators),
        origin=origin,
        environment=environment(fault.job.seed, runtime_of(fault.job).versions()),
        worst=rows.get("worst"),
        blame=without_folders(rows.get("stage", "")) or None,
        export=_export_of(fault),
    )
    return NewEntry(entry, tuple(choices))


def _export_of(fault: Fault) -> dict[str, Any]:
    job, program = fault.job, fault.program
    if callable(job.exporter) or job.graph_pass or job.providers[0].name != "cpu":
        return {}
    axes = [*program.axes.values()] if program.is_dynamic else None
    return {"exporter": job.exporter, "opset": job.opset, "axes": axes}


def _without_a_fault(attempt: LogLine, verdict: Examined) -> LogLine:
    if verdict.report.ok:
        return replace(attempt, outcome="passed")
    reason = one_line(str(verdict.report).partition("]: ")[2] or str(verdict.report))
    return replace(attempt, reason=reason)


def _is_not_the_providers(program: Program, options: Mapping[str, Any]) -> bool:
    on_the_cpu = {**options, "providers": ["cpu"], "examples": 0}
    is_elsewhere = job_for(options).providers[0].name != "cpu"
    return is_elsewhere and first_fault(program, on_the_cpu, diagnoses=False).fault is not None
