"""`export`: writing the file that `verify` would judge."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, overload

from harness.api import pipeline
from harness.api.hub.renamed import as_transformers_loads
from harness.api.isolating import in_the_child
from harness.api.options import check_case, job_for, with_ports
from harness.api.supervisor import wants_a_child
from harness.artifact.checkpoints.reading import read_checkpoint
from harness.artifact.checkpoints.source import Source
from harness.artifact.file import Artifact
from harness.artifact.storage.writing import SIZE_THRESHOLD, parse_storage
from harness.core.errors import ExportError, UnsupportedError, UsageError
from harness.core.files import PathLike, as_path
from harness.core.outputs import ONNX, check_data, check_outputs
from harness.core.progress import LOG, announce, step
from harness.core.staging import staged_together
from harness.core.supervision import DiedError
from harness.core.threads import one_at_a_time
from harness.exporters.exporter import Draft, Settings
from harness.exporters.fake import (
    KEEPS_INPUTS,
    attach_checkpoint,
    complete,
    keep_computed,
    takes_weights,
)
from harness.exporters.function import ExportFunction
from harness.exporters.graph_pass import GraphPass, after_pass
from harness.exporters.producers import Export
from harness.exporters.registry import settings_of
from harness.model.case import Case
from harness.model.loading import Model
from harness.model.parts import Parts, check_folder, file_of, parse_parts
from harness.reference.training import check_mode


@overload
def export(case: Case, path: PathLike, *args: Any, **options: Any) -> Artifact: ...
@overload
def export(case: Parts, path: PathLike, *args: Any, **options: Any) -> dict[str, Artifact]: ...
@one_at_a_time()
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
    recipe: PathLike | None = None,
    graph_pass: GraphPass | None = None,
    isolate: bool | None = None,
) -> Artifact | dict[str, Artifact]:
    """Write the file that `verify` would judge with the same options. Nothing is checked.

    Args:
        case: A Case, or a dict of them by name: one model in parts.
        path: The file, or the folder for parts. An earlier file is replaced only on success.
        exporter, opset, lift, export_options, recipe, graph_pass: As for `verify`.
        mode: "real", or "fake", which never builds the real model.
        checkpoint: For fake mode, the weights, in any form that `attach_weights` takes. Without
            one they stay graph inputs until that is called.
        isolate: True exports in a supervised child, so that a crash is an ExportError.
        prefix, external_data, size_threshold: As for `attach_weights`.

    Returns:
        The file with its schema, or a dict of those by part.

    Raises:
        UsageError: For a bad argument, a weight that the checkpoint lacks, a model that was left in
            training mode, or a path that holds anything but an earlier ONNX file.
        ExportError: If the exporter fails, so that there is no file to return.
    """
    if wants_a_child({"isolate": isolate}, by_default=False):
        given = {name: value for name, value in locals().items() if name not in ("case", "isolate")}
        return in_the_child(_with_options, case, given)[0]
    target = as_path(path, "path")
    if isinstance(case, Mapping):
        check_folder(target)
        files = {file_of(name, target): part for name, part in parse_parts(case).items()}
    else:
        check_case(case)
        files = {target: case}
    options = {"exporter": exporter, "opset": opset, "lift": lift, "export_options": export_options}
    job = job_for(options | {"modes": [mode], "recipe": recipe, "graph_pass": graph_pass})
    files = {file: with_ports(part, job.recipe) for file, part in files.items()}
    settings = replace(settings_of(job), storage=parse_storage(external_data, size_threshold))
    if checkpoint is not None and mode != "fake":
        raise UsageError(
            'A checkpoint needs mode="fake". Real mode exports the model\'s own weights.'
        )
    if graph_pass and mode == "fake" and checkpoint is None:
        raise UsageError("A graph pass needs the weights, so in fake mode give a checkpoint.")
    if prefix is not None and not (checkpoint is not None and isinstance(prefix, str) and prefix):
        raise UsageError("prefix needs a checkpoint, and must be the start of its keys.")
    sources = [] if checkpoint is None else read_checkpoint(checkpoint)
    inputs = [file for source in sources for file in source.files]
    inputs += filter(None, (part.fitted_to for part in files.values()))
    check_outputs([(file, ONNX) for file in files], inputs)
    for file in files if settings.layout.layout else ():
        check_data(file, inputs)
    starts = {key.partition(".")[0] for source in sources for key in source.tensors}
    # Weights that are filed under the names of the parts must not go to another part.
    is_by_part = isinstance(case, Mapping) and not starts.isdisjoint(case)
    convert = partial(as_transformers_loads, checkpoint, sources)
    finish = partial(_supply_weights, settings, sources, convert, prefix, is_by_part)
    producer = Export(settings, finish, validates=False, keeps_details=True)

    made = {}
    with staged_together([*files], inputs) as drafts:
        for (file, part), draft in zip(files.items(), drafts, strict=True):
            LOG.info("exporting %s", part.name)
            where = f"{part.name}: " if len(files) > 1 else ""
            written = _write(producer, graph_pass, part, mode, draft, where)
            made[part.name] = replace(written, path=file)
    for artifact in made.values():
        announce(artifact.notes)
    return made if isinstance(case, Mapping) else made[case.name]


def _with_options(case: Case | Parts, options: dict[str, Any]) -> Artifact | dict[str, Artifact]:
    return export(case, **options)


def _write(
    producer: Export, graph_pass: GraphPass | None, case: Case, mode: str, path: Path, where: str
) -> Artifact:
    step("running the model")
    try:
        model, behaviour = pipeline.prepare(case, producer, mode)
        check_mode(model, behaviour)
    except DiedError as died:
        raise ExportError(died.finding.reworded(where + died.finding.headline)) from None
    if graph_pass is None:
        exported = producer.produce(model, behaviour, mode, path)
    else:
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            exported = producer.produce(model, behaviour, mode, Path(scratch, path.name))
            assert producer.settings is not None
            if not exported.findings:
                exported = after_pass(
                    graph_pass, exported, model, behaviour, path, producer.settings.layout
                )
    if exported.skipped:
        raise UnsupportedError(exported.skipped)
    if exported.findings or exported.artifact is None:
        finding = exported.findings[-1]
        raise ExportError(finding.reworded(where + finding.headline)) from exported.error
    return replace(exported.artifact, notes=exported.notes)


def _supply_weights(
    settings: Settings,
    sources: Sequence[Source],
    convert: Callable[[], Sequence[Source]],
    prefix: str | None,
    is_by_part: bool,
    draft: Draft,
    model: Model,
) -> None:
    graph, case = draft.graph, model.case
    assert graph is not None
    keep_computed(graph, case)
    if not sources:
        if not draft.pending:
            complete(graph, {})
        return
    if not draft.pending and takes_weights(graph) and settings.lift != "all":
        raise UsageError(KEEPS_INPUTS)
    keys = (key for source in sources for key in source.tensors)
    if prefix is None and is_by_part and model.weights_by_name.keys().isdisjoint(keys):
        prefix = case.name
    try:
        draft.notes += attach_checkpoint(graph, sources, settings.layout, prefix, None, convert)
    except UsageError as error:
        raise UsageError(f"{case.name}: {error}") from None
