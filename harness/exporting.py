"""Making artifacts: `export`, and the same steps on behalf of `verify`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

import onnx_ir as ir

from harness import artifact, attaching, composite
from harness.align.bind import bind
from harness.align.mapping import Hints
from harness.arrays import view_as_array
from harness.artifact import Artifact, Record
from harness.case import Case
from harness.checkpoints.reading import read_checkpoint
from harness.checkpoints.source import Source
from harness.checks.export import check_opset, check_self_contained, check_valid, describe_guesses
from harness.errors import ExportError, FaultError, UnsupportedError, UsageError, summarise, unknown
from harness.exporters import dispatch
from harness.exporters.settings import MODES, Draft, ExportFunction, Settings
from harness.files import PathLike, as_path, check_output, staged
from harness.findings import Finding
from harness.model.construction import computed_tensors
from harness.model.loading import Model, is_factory, load, load_fake
from harness.options import check_case, parse_settings
from harness.progress import LOG, announce, step
from harness.reference.behaviour import Behaviour, observe
from harness.reference.trials import Reference, check_names
from harness.schema import Key, Schema
from harness.storage.writing import SIZE_THRESHOLD, parse_storage
from harness.weights.attach import needs_of, own_weights


@dataclass(frozen=True)
class Exported:
    """How an export went. There is no artifact if it failed or was `skipped`."""

    artifact: Artifact | None = None
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    skipped: str | None = None


@overload
def export(case: Case, path: PathLike, *args: Any, **options: Any) -> Artifact: ...
@overload
def export(
    case: composite.Parts, path: PathLike, *args: Any, **options: Any
) -> dict[str, Artifact]: ...
def export(
    case: Case | composite.Parts,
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
        composite.check_folder(target)
        jobs = {composite.file_of(n, target): c for n, c in composite.parse_parts(case).items()}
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
                finding = replace(fault.finding, message=where + fault.finding.message)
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
        graph = _load_exported(file)
        schema = _bind(graph, model, behaviour, draft, settings)
    else:
        draft = _export_without_weights(model, behaviour, settings)
        assert draft.graph is not None
        graph = draft.graph
        _keep_computed(graph, case)
        keeps_inputs = not draft.pending and attaching.takes_weights(graph)
        if sources is not None and keeps_inputs and settings.lift != "all":
            raise UsageError(attaching.KEEPS_INPUTS)
        if sources is not None:
            try:
                keys = (key for source in sources for key in source.tensors)
                if prefix is None and model.weights_by_name.keys().isdisjoint(keys):
                    prefix = part
                draft.notes += attaching.attach_checkpoint(graph, sources, settings.layout, prefix)
            except UsageError as error:
                raise UsageError(f"{case.name}: {error}") from None
        elif not draft.pending:
            attaching.complete(graph, {})
        schema = attaching.recorded_schema(graph)
        dispatch.save(draft, settings, file)
    for finding in check_opset(graph, settings.opset):
        raise FaultError(finding)
    return schema, draft.notes


def prepare(case: Case, settings: Settings | None, mode: str) -> tuple[Model, Behaviour]:
    """The model and what it does, without the reference runs that `verify` needs."""
    model = load_fake(case) if mode == "fake" else load(case)
    if settings is not None:
        dispatch.check_supported(model, settings, mode)
    behaviour = observe(model, fake=mode == "fake")
    check_names(model, behaviour)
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
            draft = _export_without_weights(fake, behaviour, settings)
            assert draft.graph is not None
            draft.notes += [*model.notes, *notes]
            tensors, problems = own_weights(draft.graph, draft.pending, model.module)
            if problems:
                return Exported(findings=tuple(_unattached(*item) for item in problems.items()))
            draft.notes += attaching.complete(draft.graph, tensors)
            dispatch.save(draft, settings, path)
    except UnsupportedError as error:
        return Exported(skipped=str(error))
    except FaultError as fault:
        return Exported(findings=(fault.finding,))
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
        draft = _export_without_weights(model, behaviour, settings)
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
        graph = _load_exported(path)
        findings += check_opset(graph, settings.opset if settings else None)
        schema = _bind(graph, model, behaviour, draft, settings, hints)
    except FaultError as fault:
        return Exported(None, (*findings, fault.finding), notes)
    if draft is None and needs_weights:
        findings += check_self_contained(graph, schema)
        notes += tuple(describe_guesses(schema))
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
        unsaved={
            name: weight.kind
            for name, aliases in pending.items()
            if (weight := model.weights_by_name.get(aliases[0])) and not weight.in_state_dict
        },
    ).write_to(draft.graph)
    return draft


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
            artifact.set_default(graph, value, view_as_array(computed[value.name]))
    replace(record, computed=tuple(computed)).write_to(graph)


def _unattached(name: str, problem: str) -> Finding:
    text = f"the fake export needs the weight {name}, which in the real model {problem}"
    return Finding("name", name, text)
