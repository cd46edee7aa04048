"""`export`: writing the file that `verify` would judge."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import onnx_ir as ir

from harness.api.options import check_case
from harness.artifact import graphs
from harness.artifact.checkpoints.reading import read_checkpoint
from harness.artifact.checkpoints.source import Source
from harness.artifact.file import Artifact, Record
from harness.artifact.storage.writing import SIZE_THRESHOLD, parse_storage
from harness.artifact.validity import check_opset
from harness.artifact.weights.attach import needs_of
from harness.checks.options import parse_settings
from harness.core.errors import ExportError, FaultError, UsageError, unknown
from harness.core.files import PathLike, as_path, check_output, staged
from harness.core.progress import LOG, announce, step
from harness.core.schema import Schema
from harness.exporters import dispatch
from harness.exporters.fake import (
    KEEPS_INPUTS,
    attach_checkpoint,
    complete,
    recorded_schema,
    takes_weights,
)
from harness.exporters.producers import bind_draft, export_without_weights, load_exported, prepare
from harness.exporters.settings import MODES, ExportFunction, Settings
from harness.model.case import Case
from harness.model.construction import computed_tensors
from harness.model.parts import Parts, check_folder, file_of, parse_parts
from harness.model.tensors import view_as_array


@overload
def export(case: Case, path: PathLike, *args: Any, **options: Any) -> Artifact: ...
@overload
def export(case: Parts, path: PathLike, *args: Any, **options: Any) -> dict[str, Artifact]: ...
def export(
    case: Case | Parts,
    path: PathLike,
    exporter: str | ExportFunction = "dynamo",
    mode: str = "real",
    opset: int | None = None,
    lift: str | None = None,
    checkpoint: Any = None,
    export_options: Mapping[str, Any] | None = None,
    *,
    prefix: str | None = None,
    external_data: bool | str | None = None,
    size_threshold: int = SIZE_THRESHOLD,
) -> Artifact | dict[str, Artifact]:
    """Write the file that `verify` would judge with the same options. Nothing is checked.

    Fake mode never builds the real model: the weights come from `checkpoint`. Without one they
    stay graph inputs until `attach_weights`. A dict of cases goes to the folder `path`, as one
    file for each, and gives a dict of artifacts.

    Raises:
        UsageError: For a bad argument, or a weight that the checkpoint lacks.
        ExportError: If the exporter fails, so that there is no file to return.
    """
    target = as_path(path, "path")
    if isinstance(case, Mapping):
        check_folder(target)
        jobs = {file_of(n, target): c for n, c in parse_parts(case).items()}
    else:
        check_case(case)
        check_output(target, is_onnx=True)
        jobs = {target: case}
    settings = parse_settings(exporter, opset, lift, export_options)
    settings = replace(settings, storage=parse_storage(external_data, size_threshold))
    if mode not in MODES:
        raise unknown("mode", mode, MODES)
    if checkpoint is not None and mode != "fake":
        raise UsageError(
            'A checkpoint needs mode="fake". Real mode exports the model\'s own weights.'
        )
    if prefix is not None and not (checkpoint is not None and isinstance(prefix, str) and prefix):
        raise UsageError("prefix needs a checkpoint, and must be the start of its keys.")
    sources = None if checkpoint is None else read_checkpoint(checkpoint)
    starts = {key.partition(".")[0] for source in sources or () for key in source.tensors}
    # Weights that are filed under the names of the parts must not go to another part.
    is_by_part = isinstance(case, Mapping) and not starts.isdisjoint(case)

    made = {}
    with staged([*jobs][-1], [file for read in sources or () for file in read.files]) as draft:
        for file, part in jobs.items():
            LOG.info("exporting %s", part.name)
            step("exporting")
            try:
                names = prefix, part.name if is_by_part else None
                made[file] = _export_one(
                    part, draft.with_name(file.name), settings, mode, sources, *names
                )
            except FaultError as fault:
                where = f"{part.name}: " if len(jobs) > 1 else ""
                finding = fault.finding.reworded(where + fault.finding.headline)
                raise ExportError(finding) from fault.__cause__
    artifacts = {
        jobs[file].name: Artifact(file, schema, announce(notes))
        for file, (schema, notes) in made.items()
    }
    return artifacts if isinstance(case, Mapping) else artifacts[case.name]


def _export_one(
    case: Case,
    file: Path,
    settings: Settings,
    mode: str,
    sources: Sequence[Source] | None,
    prefix: str | None,
    part: str | None,
) -> tuple[Schema, list[str]]:
    model, behaviour = prepare(case, settings, mode)
    if mode == "real":
        draft = dispatch.export_real(model, behaviour, settings, file)
        graph = load_exported(file)
        schema = bind_draft(graph, model, behaviour, draft, settings)
    else:
        draft = export_without_weights(model, behaviour, settings)
        assert draft.graph is not None
        graph = draft.graph
        _keep_computed(graph, case)
        keeps_inputs = not draft.pending and takes_weights(graph)
        if sources is not None and keeps_inputs and settings.lift != "all":
            raise UsageError(KEEPS_INPUTS)
        if sources is not None:
            try:
                keys = (key for source in sources for key in source.tensors)
                if prefix is None and model.weights_by_name.keys().isdisjoint(keys):
                    prefix = part
                draft.notes += attach_checkpoint(graph, sources, settings.layout, prefix)
            except UsageError as error:
                raise UsageError(f"{case.name}: {error}") from None
        elif not draft.pending:
            complete(graph, {})
        schema = recorded_schema(graph)
        dispatch.save(draft, settings, file)
    for finding in check_opset(graph, settings.opset):
        raise FaultError(finding)
    return schema, draft.notes


def _keep_computed(graph: ir.Model, case: Case) -> None:
    """No checkpoint has these, and whoever attaches one may not have the model's code."""
    record = Record.read_from(graph)
    needs = needs_of(graph, {name: record.pending[name] for name in record.unsaved})
    tensors = computed_tensors(case, [need.aliases[0] for need in needs.values()])
    computed = {
        n: tensors[need.aliases[0]] for n, need in needs.items() if need.aliases[0] in tensors
    }
    for value in graph.graph.inputs:
        if value.name in computed:
            graphs.set_default(graph, value, view_as_array(computed[value.name]))
    replace(record, computed=tuple(computed)).write_to(graph)
