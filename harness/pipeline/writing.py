"""The pipeline as far as the file, for `export`."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from harness.artifact.checkpoints.source import Checkpoint
from harness.artifact.file import Artifact
from harness.core.errors import ExportError, UnsupportedError, UsageError
from harness.core.progress import step
from harness.core.supervision import DiedError
from harness.exporters.exporter import Draft, Settings
from harness.exporters.fake import (
    KEEPS_INPUTS,
    attach_checkpoint,
    complete,
    keep_computed,
    takes_weights,
)
from harness.exporters.graph_pass import GraphPass, after_pass
from harness.exporters.producers import Export
from harness.model.case import Case
from harness.model.loading import Model
from harness.pipeline import run as pipeline
from harness.reference.training import check_mode


def write_export(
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


def supply_weights(
    settings: Settings,
    sources: Sequence[Checkpoint],
    convert: Callable[[], Sequence[Checkpoint]],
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
