"""Making artifacts: `export`, `attach_weights`, and the same steps on behalf of `verify`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from harness import artifact, compat
from harness.align.bind import bind
from harness.artifact import Artifact, Record
from harness.case import Case
from harness.checks.export import check_opset, check_self_contained, check_valid
from harness.checks.outcome import listed
from harness.errors import ExportError, FaultError, UnsupportedError, UsageError, summarise, unknown
from harness.exporters import dispatch
from harness.exporters.settings import MODES, Draft, ExportFunction, Settings
from harness.files import PathLike, as_path, check_writable, staged
from harness.findings import Finding
from harness.model.loading import Model, is_factory, load, load_fake
from harness.options import check_case, parse_settings
from harness.reference.behaviour import Behaviour, observe
from harness.reference.trials import Reference, check_names
from harness.schema import UNMATCHED, Key, Schema
from harness.weights.attach import Checkpoint, attach, read_checkpoint

_KEEPS_INPUTS = (
    "This export takes its weights as graph inputs for good, so none can be attached. "
    'Export with lift="state" for a file that holds them.'
)


@dataclass(frozen=True)
class Exported:
    """How an export went. There is no artifact if it failed or was `skipped`."""

    artifact: Artifact | None = None
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    skipped: str | None = None


def export(
    case: Case,
    path: PathLike,
    exporter: str | ExportFunction = "dynamo",
    mode: str = "real",
    opset: int | None = None,
    lift: str | None = None,
    checkpoint: Any = None,
    export_options: Mapping[str, Any] | None = None,
) -> Artifact:
    """Write the file that `verify` would judge with the same options. Nothing is checked.

    Fake mode never builds the real model: the weights come from `checkpoint`, a dict or a module.
    Without one they stay graph inputs until `attach_weights`.

    Raises:
        UsageError: For a bad argument, or a weight that the checkpoint lacks.
        ExportError: If the exporter fails, so that there is no file to return.
    """
    check_case(case)
    settings, target = parse_settings(exporter, opset, lift, export_options), as_path(path, "path")
    if mode not in MODES:
        raise unknown("mode", mode, MODES)
    if checkpoint is not None and mode != "fake":
        raise UsageError(
            'A checkpoint needs mode="fake". Real mode exports the model\'s own weights.'
        )
    weights = None if checkpoint is None else read_checkpoint(checkpoint)
    check_writable(target)
    model = load_fake(case) if mode == "fake" else load(case)
    dispatch.check_supported(model, settings, mode)
    behaviour = observe(model, fake=mode == "fake")
    check_names(model, behaviour)
    try:
        with staged(target) as file:
            if mode == "real":
                draft = dispatch.export_real(model, behaviour, settings, file)
                graph = _load_exported(file)
                schema = _bind(graph, model, behaviour, draft, settings)
            else:
                draft = _export_without_weights(model, behaviour, settings)
                assert draft.graph is not None
                graph = draft.graph
                is_weightless = not draft.pending and _takes_weights(graph)
                if weights is not None and is_weightless and settings.lift != "all":
                    raise UsageError(_KEEPS_INPUTS)
                if weights is not None or not draft.pending:
                    _complete_or_refuse(graph, weights or {})
                dispatch.save(draft, settings, file)
                schema = _recorded_schema(graph)
            for finding in check_opset(graph, settings.opset):
                raise FaultError(finding)
        return Artifact(target, schema)
    except FaultError as fault:
        raise ExportError(fault.finding) from fault.__cause__


def attach_weights(onnx: PathLike | Artifact, checkpoint: Any, output: PathLike) -> Artifact:
    """Write `output`: a fake export with the weights of `checkpoint`, a dict or a module."""
    source = onnx.path if isinstance(onnx, Artifact) else as_path(onnx, "onnx")
    target, weights, graph = (
        as_path(output, "output"),
        read_checkpoint(checkpoint),
        artifact.load(source),
    )
    if not Record.read_from(graph).pending:
        if _takes_weights(graph):
            raise UsageError(_KEEPS_INPUTS)
        raise UsageError(
            f"{source} is not waiting for weights. Its own may have been folded, so replacing "
            'them by name is not safe. Use a file from export(mode="fake") with no checkpoint.'
        )
    with staged(target) as file:
        _complete_or_refuse(graph, weights)
        artifact.save(graph, file)
    return Artifact(target, _recorded_schema(graph))


def produce(reference: Reference, settings: Settings, mode: str, path: Path) -> Exported:
    """Export for `verify`: whatever goes wrong becomes a finding or a skip."""
    model, behaviour = reference.model, reference.behaviour
    try:
        dispatch.check_supported(model, settings, mode)
        if mode == "real":
            draft = dispatch.export_real(model, behaviour, settings, path)
        else:
            fake, notes = _fake_twin(model)
            draft = _export_without_weights(fake, behaviour, settings)
            assert draft.graph is not None
            draft.notes += notes
            if problems := _complete(draft.graph, read_checkpoint(model.module)):
                return Exported(
                    findings=tuple(_unattached(*problem) for problem in problems.items())
                )
            dispatch.save(draft, settings, path)
    except UnsupportedError as error:
        return Exported(skipped=str(error))
    except FaultError as fault:
        return Exported(findings=(fault.finding,))
    return adopt(reference, path, draft, settings)


def adopt(
    reference: Reference, path: Path, draft: Draft | None = None, settings: Settings | None = None
) -> Exported:
    """Validate a finished file and bind it to the model. A file made elsewhere has no draft."""
    findings, notes = [*check_valid(path)], tuple(draft.notes if draft else ())
    try:
        graph = _load_exported(path)
        findings += check_opset(graph, settings.opset if settings else None)
        schema = _bind(graph, reference.model, reference.behaviour, draft, settings)
    except FaultError as fault:
        return Exported(None, (*findings, fault.finding), notes)
    if draft is None:
        findings += check_self_contained(graph, schema)
    return Exported(Artifact(path, schema), tuple(findings), notes)


def _load_exported(path: Path) -> ir.Model:
    try:
        return artifact.load(path)
    except UsageError as error:
        text = str(error).replace(str(path), path.name)
        raise FaultError(Finding("invalid-model", "model", text)) from None


def _bind(
    graph: ir.Model,
    model: Model,
    behaviour: Behaviour,
    draft: Draft | None,
    settings: Settings | None,
) -> Schema:
    is_ours = draft is not None and settings is not None and isinstance(settings.exporter, str)
    known = Record(draft.inputs, draft.outputs) if draft and is_ours else Record.read_from(graph)
    return bind(graph, model, behaviour, known, in_model_order=is_ours)


def _fake_twin(model: Model) -> tuple[Model, list[str]]:
    if not is_factory(model.case.model):
        return model.fake(), []
    try:
        return load_fake(model.case), []
    except UsageError as error:
        why = summarise(error)
        return model.fake(), [f"the factory fails on fake tensors ({why}), so its result was faked"]


def _export_without_weights(model: Model, behaviour: Behaviour, settings: Settings) -> Draft:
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
    ).write_to(draft.graph)
    return draft


def _complete(graph: ir.Model, weights: Checkpoint) -> dict[str, str]:
    """Attach the weights and run the optimizer that was put off, or return what is amiss."""
    record = Record.read_from(graph)
    if problems := attach(graph, record.pending, weights):
        return problems
    if record.optimize:
        with dispatch.exporter_at_work("optimize"):
            compat.optimize_like_the_exporter(graph)
    inputs = {name: key for name, key in record.inputs.items() if name not in record.pending}
    replace(record, inputs=inputs, pending={}, optimize=False).write_to(graph)
    return {}


def _takes_weights(graph: ir.Model) -> bool:
    return any(key.role == "weight" for key in Record.read_from(graph).inputs.values())


def _recorded_schema(graph: ir.Model) -> Schema:
    record = Record.read_from(graph)
    inputs, outputs = (
        tuple(artifact.port(value, keys.get(str(value.name), UNMATCHED)) for value in values)
        for values, keys in (
            (artifact.fed_inputs(graph), record.inputs),
            (graph.graph.outputs, record.outputs),
        )
    )
    return Schema(inputs, outputs, record.dropped)


def _complete_or_refuse(graph: ir.Model, weights: Checkpoint) -> None:
    if problems := _complete(graph, weights):
        rows = "".join(f"\n  {name} {problem}" for name, problem in problems.items())
        raise UsageError(
            f"The checkpoint does not fit the graph:{rows}\nIts keys are: "
            f"{listed(map(str, weights)) or 'none'}. A state_dict() lacks non-persistent buffers "
            "and plain tensor attributes: add them to the dict, or pass the module."
        )


def _unattached(name: str, problem: str) -> Finding:
    text = f"the fake export needs the weight {name}, which in the real model {problem}"
    return Finding("name", name, text)
