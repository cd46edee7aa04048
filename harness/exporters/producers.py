"""Getting the file to judge: whatever goes wrong on the way becomes a finding or a skip."""

from dataclasses import dataclass, replace
from pathlib import Path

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
from harness.artifact.weights.attach import own_weights
from harness.core.errors import FaultError, UnsupportedError, UsageError, summarise
from harness.core.findings import Finding
from harness.core.schema import Key, Schema
from harness.exporters import dispatch, garbage
from harness.exporters.fake import complete
from harness.exporters.settings import Draft, Settings
from harness.model.behaviour import Behaviour, check_port_names, observe
from harness.model.case import Case
from harness.model.loading import Model, is_factory, load, load_fake
from harness.reference.trials import Reference


@dataclass(frozen=True)
class Exported:
    """How an export went. There is no artifact if it failed or was `skipped`."""

    artifact: Artifact | None = None
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    skipped: str | None = None


def prepare(case: Case, settings: Settings | None, mode: str) -> tuple[Model, Behaviour]:
    """The model and what it does, without the reference runs that `verify` needs."""
    model = load_fake(case) if mode == "fake" else load(case)
    if settings is not None:
        dispatch.check_supported(model, settings, mode)
    behaviour = observe(model, fake=mode == "fake")
    check_port_names(model, behaviour)
    return model, behaviour


def produce(reference: Reference, settings: Settings, mode: str, path: Path) -> Exported:
    """Export for `verify`: whatever goes wrong becomes a finding or a skip."""
    model, behaviour = reference.model, reference.behaviour
    try:
        dispatch.check_supported(model, settings, mode)
        if mode == "real":
            draft = dispatch.export_real(model, behaviour, settings, path)
        else:
            fake, notes = _fake_twin(model)
            draft = export_without_weights(fake, behaviour, settings)
            assert draft.graph is not None
            draft.notes += [*model.notes, *notes]
            tensors, problems = own_weights(draft.graph, draft.pending, model.module)
            if problems:
                return Exported(findings=tuple(_unattached(*item) for item in problems.items()))
            draft.notes += complete(draft.graph, tensors)
            dispatch.save(draft, settings, path)
    except UnsupportedError as error:
        return Exported(skipped=str(error))
    except FaultError as fault:
        return Exported(findings=(fault.finding,))
    draft.graph = draft.program = None
    garbage.collect()
    return adopt(reference, path, draft, settings)


def adopt(
    reference: Reference,
    path: Path,
    draft: Draft | None = None,
    settings: Settings | None = None,
    hints: Hints | None = None,
) -> Exported:
    """Validate a finished file and bind it to the model. A file made elsewhere has no draft."""
    if draft is None or settings is None or callable(settings.exporter):
        hints = replace(hints or Hints(), examples=_output_examples(reference))
    return _adopt(reference.model, reference.behaviour, path, draft, settings, hints=hints)


def _output_examples(reference: Reference) -> dict[str, tuple[str, tuple[int, ...]]]:
    values = reference.runner().run([reference.model.call])[0].values
    return {k.source: (v.dtype.name, v.shape) for k, v in values.items() if k.role == "user"}


def produce_weightless(
    model: Model, behaviour: Behaviour, settings: Settings, path: Path, is_given: bool
) -> Exported:
    """`produce` for a fake model, whose file gets no weights, or `adopt` if the file `is_given`."""
    if is_given:
        return _adopt(model, behaviour, path, None, None, needs_weights=False)
    try:
        draft = export_without_weights(model, behaviour, settings)
        dispatch.save(draft, settings, path)
    except FaultError as fault:
        return Exported(findings=(fault.finding,))
    return _adopt(model, behaviour, path, draft, settings)


def _adopt(
    model: Model,
    behaviour: Behaviour,
    path: Path,
    draft: Draft | None,
    settings: Settings | None,
    needs_weights: bool = True,
    hints: Hints | None = None,
) -> Exported:
    findings, notes = [*check_valid(path)], tuple(draft.notes if draft else model.notes)
    try:
        graph = load_exported(path)
        findings += check_opset(graph, settings.opset if settings else None)
        schema = bind_draft(graph, model, behaviour, draft, settings, hints)
    except FaultError as fault:
        return Exported(None, (*findings, fault.finding), notes)
    if draft is None and needs_weights:
        findings += check_self_contained(graph, schema)
        notes += tuple(describe_guesses(schema))
    return Exported(Artifact(path, schema), tuple(findings), notes)


def load_exported(path: Path) -> ir.Model:
    try:
        return load_graph(path)
    except UsageError as error:
        text = str(error).replace(str(path), path.name)
        raise FaultError(Finding("invalid-model", "model", text)) from None


def bind_draft(
    graph: ir.Model,
    model: Model,
    behaviour: Behaviour,
    draft: Draft | None,
    settings: Settings | None,
    hints: Hints | None = None,
) -> Schema:
    is_ours = draft is not None and settings is not None and isinstance(settings.exporter, str)
    known = Record(draft.inputs, draft.outputs) if draft and is_ours else Record.read_from(graph)
    return bind(graph, model, behaviour, known, is_ours, hints)


def _fake_twin(model: Model) -> tuple[Model, list[str]]:
    if not is_factory(model.case.model):
        return model.fake(), []
    try:
        return load_fake(model.case), []
    except UsageError as error:
        why = summarise(error)
        return model.fake(), [f"the factory fails on fake tensors ({why}), so its result was faked"]


def export_without_weights(model: Model, behaviour: Behaviour, settings: Settings) -> Draft:
    draft = dispatch.export_fake(model, behaviour, settings)
    assert draft.graph is not None
    pending = draft.pending
    known = draft.inputs | {name: Key("weight", aliases[0]) for name, aliases in pending.items()}
    schema = bind(draft.graph, model, behaviour, Record(known, draft.outputs), in_model_order=True)
    Record(
        inputs={port.name: port.key for port in schema.inputs},
        outputs={port.name: port.key for port in schema.outputs},
        dropped=schema.dropped,
        pending=pending,
        optimize=dispatch.owes_optimization(settings),
        unsaved={
            name: weight.kind
            for name, aliases in pending.items()
            if (weight := model.weights_by_name.get(aliases[0])) and not weight.in_state_dict
        },
    ).write_to(draft.graph)
    return draft


def _unattached(name: str, problem: str) -> Finding:
    text = f"the fake export needs the weight {name}, which in the real model {problem}"
    return Finding("name", name, text)
