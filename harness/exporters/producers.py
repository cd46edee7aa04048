"""Getting the file under test: whatever goes wrong on the way becomes a finding or a skip."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import onnx_ir as ir

from harness.artifact.bind import bind
from harness.artifact.file import Artifact, Record
from harness.artifact.mapping import Hints
from harness.artifact.storage.reading import load_graph
from harness.artifact.validity import (
    check_opset,
    check_self_contained,
    check_valid,
    describe_guesses,
)
from harness.core.errors import FaultError, UnsupportedError, UsageError
from harness.core.findings import Finding
from harness.core.progress import step
from harness.core.supervision import DiedError, supervised
from harness.exporters import dispatch, garbage
from harness.exporters.cache import export_or_reuse
from harness.exporters.control_flow.patching import Place, noting_counts
from harness.exporters.exporter import Draft, Settings
from harness.exporters.fake import attach_own_weights, export_without_weights, fake_twin
from harness.exporters.internals import features
from harness.exporters.remedies import mended, with_example_of
from harness.model.behaviour import Behaviour
from harness.model.case import Case
from harness.model.loading import Model

Finish = Callable[[Draft, Model], None]


@dataclass(frozen=True)
class Exported:
    """How it went. There is no artifact if it failed or was `skipped`.

    `before` is the export that went into a graph pass. `program` is what the exporter captured,
    and `error` what it raised; both hold a copy of the weights, so they are kept only on request.
    So are the `counts`, at which the model took a dynamic size for a number.
    """

    artifact: Artifact | None = None
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    skipped: str | None = None
    before: "Exported | None" = None
    program: Any = None
    error: BaseException | None = None
    counts: tuple[Place, ...] = ()
    seconds: float = 0


class Producer(Protocol):
    """`name` is for reports: "dynamo", "file" or "dynamo+my_pass". `settings` are None if no
    exporter can make the file again. `given` is the finished file that it starts from, if any.
    One that `can_fork` leaves nothing behind but its files and its result."""

    name: str
    settings: Settings | None
    given: Path | None
    can_fork: bool = False

    def fit(self, case: Case) -> Case:
        """Comes before any work on the case. Raises UnsupportedError with the reason for a skip."""

    def produce(self, model: Model, behaviour: Behaviour, mode: str, path: Path) -> Exported:
        """It may write to `path`, and beside it: that folder is new."""


class Export(Producer):
    """The fake export of a real model gets that model's weights. A model that is fake itself has
    none, so its graph keeps them as inputs, unless `finish` sees to them.

    If it `keeps_errors`, a diagnosis need not repeat a small model's failed export, or its capture.
    """

    keeps_errors = False

    def __init__(
        self,
        settings: Settings,
        finish: Finish | None = None,
        validates: bool = True,
        keeps_details: bool = False,
        reuses: bool = False,
    ) -> None:
        self.name, self.settings, self.given = settings.exporter.name, settings, None
        self._settings, self._finish = settings, finish
        self._validates, self._keeps_details, self._reuses = validates, keeps_details, reuses
        self.can_fork = settings.exporter.is_configurable and not (finish or keeps_details)

    def fit(self, case: Case) -> Case:
        dispatch.check_present(self._settings.exporter)
        return case

    def produce(self, model: Model, behaviour: Behaviour, mode: str, path: Path) -> Exported:
        step("exporting")
        try:
            with supervised(
                "the exporter", None, (self._settings.key, mode), model.describe_example
            ):
                began, exported = time.monotonic(), self._produce(model, behaviour, mode, path)
                return replace(exported, seconds=time.monotonic() - began)
        except DiedError as died:
            stage = features.stage_under_way(died.death.stack)
            return Exported(findings=(replace(died.finding, stage=stage),))

    def _produce(self, model: Model, behaviour: Behaviour, mode: str, path: Path) -> Exported:
        settings, counts = self._settings, list[Place]()
        keeps_error = self._keeps_details or (self.keeps_errors and not behaviour.work.is_large)
        noting = noting_counts(counts) if keeps_error else nullcontext()
        try:
            dispatch.check_supported(model, settings, mode)
            with noting, mended(path, settings, model, behaviour) as first:
                subject = with_example_of(settings.remedies, model)
                if mode == "real":
                    export = export_or_reuse if self._reuses else dispatch.export_real
                    draft = export(subject, behaviour, settings, first)
                else:
                    fake, notes = (model, []) if model.is_fake else fake_twin(subject)
                    draft = export_without_weights(fake, behaviour, settings, first)
                    draft.notes += [*model.notes, *notes]
                    if self._finish:
                        self._finish(draft, model)
                    if not model.is_fake and (unattached := attach_own_weights(draft, model)):
                        return Exported(findings=tuple(unattached))
                    dispatch.save(draft, settings, first)
            draft.notes += [f"by the recipe: {remedy}" for remedy in settings.remedies]
        except UnsupportedError as reason:
            return Exported(skipped=str(reason))
        except FaultError as fault:
            error = fault.__cause__ if keeps_error else None
            return Exported(
                findings=(fault.finding,), error=error, counts=(*dict.fromkeys(counts),)
            )
        program = draft.program if keeps_error else None
        draft.graph = draft.program = None
        garbage.collect()
        ports = Record(draft.inputs, draft.outputs) if settings.exporter.is_configurable else None
        exported = adopt(model, behaviour, path, ports, None, settings.opset, self._validates)
        told = tuple(dict.fromkeys(draft.notes))
        return replace(exported, notes=told, program=program, counts=(*dict.fromkeys(counts),))


def adopt(
    model: Model,
    behaviour: Behaviour,
    path: Path,
    ports: Record | None = None,
    hints: Hints | None = None,
    opset: int | None = None,
    validates: bool = True,
) -> Exported:
    """Validate a file and bind it to the model.

    An exporter that we drove tells its `ports`. A file from elsewhere comes with `hints`.
    """
    findings, notes = [*check_valid(path)] if validates else [], model.notes
    try:
        graph = _load(path)
        findings += check_opset(graph, opset)
        record = ports or Record.read_from(graph)
        schema = bind(graph, model, behaviour, record, ports is not None, hints)
    except FaultError as fault:
        return Exported(None, (*findings, fault.finding), notes)
    if hints is not None and not model.is_fake:
        findings += check_self_contained(graph, schema)
        notes += tuple(describe_guesses(schema))
    return Exported(Artifact(path, schema), tuple(findings), notes)


def _load(path: Path) -> ir.Model:
    try:
        return load_graph(path)
    except UsageError as error:
        text = str(error).replace(str(path), path.name)
        raise FaultError(Finding("invalid-model", "model", text, cause="unreadable")) from None
