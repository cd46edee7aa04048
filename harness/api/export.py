"""`export`: writing the file that `verify` would check."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, overload

from harness.artifact.checkpoints.reading import read_checkpoint
from harness.artifact.file import Artifact
from harness.artifact.storage.writing import SIZE_THRESHOLD, parse_storage
from harness.core.errors import UsageError
from harness.core.files import PathLike, as_path
from harness.core.outputs import ONNX, check_data, check_outputs
from harness.core.progress import LOG, announce
from harness.core.staging import staged_together
from harness.core.threads import one_at_a_time
from harness.exporters.function import ExportFunction
from harness.exporters.graph_pass import GraphPass
from harness.exporters.producers import Export
from harness.exporters.registry import settings_of
from harness.model.case import Case
from harness.model.parts import Parts, check_folder, file_of, parse_parts
from harness.pipeline.options import check_case, job_for, with_ports
from harness.pipeline.writing import supply_weights, write_export
from harness.sources.hub.renamed import as_transformers_loads
from harness.supervisor.calls import in_the_child
from harness.supervisor.parent import wants_a_child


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
    """Write the file that `verify` would check with the same options. Nothing is checked.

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
    finish = partial(supply_weights, settings, sources, convert, prefix, is_by_part)
    producer = Export(settings, finish, validates=False, keeps_details=True)

    made = {}
    with staged_together([*files], inputs) as drafts:
        for (file, part), draft in zip(files.items(), drafts, strict=True):
            LOG.info("exporting %s", part.name)
            where = f"{part.name}: " if len(files) > 1 else ""
            written = write_export(producer, graph_pass, part, mode, draft, where)
            made[part.name] = replace(written, path=file)
    for artifact in made.values():
        announce(artifact.notes)
    return made if isinstance(case, Mapping) else made[case.name]


def _with_options(case: Case | Parts, options: dict[str, Any]) -> Artifact | dict[str, Artifact]:
    return export(case, **options)
