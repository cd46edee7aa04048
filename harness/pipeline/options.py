"""From a caller's options to a Job, with every check that can come before any work."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from harness.artifact.file import Record, path_of
from harness.artifact.storage.reading import load_graph
from harness.core import values
from harness.core.errors import UsageError, unknown
from harness.core.job import OPTIONS, Job
from harness.core.providers import DEFAULT_PROVIDERS
from harness.core.recipe import Recipe, of_kind
from harness.core.trust import stored_export_options
from harness.exporters.internals.decomposing import overloads_of
from harness.exporters.registry import exporter_for
from harness.exporters.remedies import functions_for
from harness.model.case import Case, changed
from harness.runtime.registry import runtime_for

EXPORT_OPTIONS = "exporter", "opset", "lift", "export_options"
_PORTS = "input_names", "output_names", "dynamic_axes"
_OLDEST_OPSET = 7
# Arguments of torch.onnx.export that are ours to set, and where the user sets them instead.
_RESERVED = {
    **dict.fromkeys(
        ("model", "args", "kwargs", "input_names", "output_names"), "set it on the Case"
    ),
    "dynamic_shapes": "use Case(dynamic_shapes=...)",
    "dynamic_axes": "use Case(dynamic_axes=...)",
    "f": "use export(case, path)",
    "fake_context": "use modes=",
    "dynamo": "use exporter=",
    "opset_version": "use opset=",
    "export_params": 'use lift="all" for a file without weights',
}


def check_case(case: object) -> None:
    if not isinstance(case, Case):
        raise UsageError(f"Expected a Case, not {type(case).__name__}. Pass Case(model, args).")


def job_for(options: Mapping[str, Any], fitted_to: Path | None = None) -> Job:
    """`fitted_to` is the file that the case was made for, and the default of `onnx`."""
    for name in options.keys() - OPTIONS.keys():
        raise unknown("option", name, OPTIONS)
    given, default = options.get("onnx"), None if options.get("recipe") else fitted_to
    job = Job(**{**options, "onnx": default if given is None else path_of(given)})
    if job.recipe and job.onnx:
        raise UsageError("A recipe steers an export, and onnx= checks an existing file as it is.")
    job = _as_the_recipe_says(job, job.recipe) if job.recipe else job
    _check_export(job)
    is_stored = job.recipe and job.recipe is not options["recipe"]  # and not one that fix is trying
    for remedy in of_kind(job.recipe.steps, "operator") if job.recipe and is_stored else ():
        if not exporter_for(job.exporter).decomposes:
            raise UsageError(f"The recipe needs the dynamo exporter, to {remedy}.")
    if not isinstance(job.weights, bool):
        raise UsageError("weights must be True or False. A checkpoint goes to export.")
    if not job.weights:
        if job.bind or job.graph_pass or job.precision:
            raise UsageError(
                "weights=False runs no file: bind, graph_pass and precision do not apply."
            )
        if len(job.modes) > 1:
            raise UsageError(
                "weights=False checks a fake export alone, so real mode does not apply."
            )
        job = replace(job, modes=Job.modes)
    _check_file(job)
    runtime = runtime_for(job.runtime_python)
    for provider in job.providers if job.providers != DEFAULT_PROVIDERS else ():
        runtime.name_of(provider)  # refuses a misspelt one
        if provider.other and provider.options:
            runtime.why_unavailable(provider)  # and this a misspelt option
        if provider.other and (job.custom_ops or job.session_options):
            raise UsageError(f"custom_ops and session_options do not reach {provider.other.title}.")
    return job if job.weights else replace(job, modes=("fake",))


def with_ports(case: Case, recipe: Recipe | None) -> Case:
    """A recipe that began with a finished file keeps that file's names and axes."""
    if not (recipe and recipe.ports):
        return case
    for name in recipe.ports.keys() - set(_PORTS):
        raise unknown("entry of the recipe's ports", name, _PORTS)
    checked = Case(case.model, **recipe.ports)
    return changed(case, **{name: getattr(checked, name) for name in recipe.ports})


def _as_the_recipe_says(job: Job, recipe: Recipe) -> Job:
    """Its steps win over the caller's options, and those over the ones that it was made with."""
    for name in recipe.export.keys() - set(EXPORT_OPTIONS):
        raise unknown("option of the recipe", name, EXPORT_OPTIONS)
    plain = Job()
    unset = {k: v for k, v in recipe.export.items() if getattr(job, k) == getattr(plain, k)}
    if "export_options" in unset:
        unset["export_options"] = stored_export_options(unset["export_options"], "the recipe")
    job = replace(job, **unset)
    for remedy in recipe.steps:
        if remedy.kind == "exporter":
            job = replace(job, exporter=remedy.target, export_options={})
        elif remedy.kind == "lift":
            job = replace(job, lift=remedy.target)
        elif remedy.kind == "opset":
            job = replace(job, opset=int(remedy.target))
        elif remedy.kind == "optimizer":
            job = replace(job, export_options={**job.export_options, remedy.target: False})
        elif remedy.kind == "operator":
            functions_for(remedy.target, remedy.way)  # refuses an unknown way
            if not overloads_of(remedy.target):
                raise UsageError(
                    f"The recipe names {remedy.target}, and PyTorch has no such operator."
                )
    return job


def _check_export(job: Job) -> None:
    exporter = exporter_for(job.exporter)
    if job.opset is not None:
        values.whole(_OLDEST_OPSET, onnx.defs.onnx_opset_version())("opset", job.opset)
    if not exporter.is_configurable and (job.opset or job.lift or job.export_options):
        raise UsageError("opset, lift and export_options do not reach an exporter function.")
    for key in job.export_options if exporter.is_present() else ():
        if key in _RESERVED:
            raise UsageError(f"export_options cannot have {key!r}: {_RESERVED[key]}.")
        if key not in (accepted := {*exporter.options(), "external_data"} - _RESERVED.keys()):
            raise unknown("export option", key, sorted(accepted))


def _check_file(job: Job) -> None:
    if job.onnx is None:
        if job.bind:
            raise UsageError("bind maps the names of an existing file, so it needs onnx=.")
    elif job.steers_an_export:
        raise UsageError(
            "onnx= checks an existing file, so exporter, modes, opset, lift and export_options "
            "do not apply."
        )
    elif not Record.read_from(load_graph(job.onnx)).pending and not job.weights:
        raise UsageError(
            "weights=False is for a fake export that waits for its weights, "
            f"and {job.onnx} is none."
        )
