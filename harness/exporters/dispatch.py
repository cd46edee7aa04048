"""Choosing the exporter, and turning its exceptions into findings."""

import errno
import inspect
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from harness.artifact import graphs
from harness.artifact.file import Record, save_graph
from harness.artifact.storage.reading import load_graph
from harness.artifact.weights.attach import detach_fakes, own_weights
from harness.core.errors import ExportError, UnsupportedError, UsageError, summarise
from harness.core.findings import Finding, Stage
from harness.exporters import garbage, legacy
from harness.exporters.dimensions import declare_dimensions
from harness.exporters.dynamo import dynamic_shapes, export_dynamo
from harness.exporters.internals import features
from harness.exporters.internals.reuse import reused_setup
from harness.exporters.quiet import quiet
from harness.exporters.settings import Draft, Settings
from harness.exporters.torchscript import export_torchscript
from harness.model import compat
from harness.model.behaviour import Behaviour
from harness.model.isolation import isolated
from harness.model.loading import Model

# Options that the dynamo exporter applies when it writes the file.
_SAVING = ("external_data", "keep_initializers_as_inputs")
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_present(settings: Settings) -> None:
    if isinstance(settings.exporter, str) and not features.has_exporter(settings.exporter):
        hint = '; try exporter="legacy"' if settings.exporter == "dynamo" else ""
        raise UnsupportedError(f"this torch has no {settings.exporter} exporter{hint}")


def check_supported(model: Model, settings: Settings, mode: str) -> None:
    is_script = compat.is_script_module(model.module)
    exporter = settings.exporter if isinstance(settings.exporter, str) else None
    check_present(settings)
    if mode == "fake" and exporter not in ("dynamo", "legacy"):
        raise UnsupportedError("only the dynamo and legacy exporters have a fake mode")
    if exporter == "legacy" and is_script:
        raise UnsupportedError("the legacy exporter does not take a ScriptModule")
    if exporter == "legacy" and settings.opset not in (None, legacy.OPSET):
        raise UnsupportedError(f"the legacy exporter has only opset {legacy.OPSET}")
    if mode == "fake" and is_script:
        raise UnsupportedError("a ScriptModule cannot be built from fake tensors")
    if settings.lift and is_script:
        raise UnsupportedError("a ScriptModule cannot be lifted; give the nn.Module")
    if settings.exporter == "torchscript" and model.program is not None:
        raise UnsupportedError("the TorchScript exporter does not take an ExportedProgram")


@contextmanager
def exporter_at_work(stage: Stage | None = None) -> Iterator[None]:
    """Whatever goes wrong in here is the exporter's fault, and leaves as an ExportError."""
    with (
        _blaming_the_exporter(stage),
        isolated(),
        quiet(),
        compat.no_fake_constants(),
        reused_setup(),
    ):
        yield


@contextmanager
def _blaming_the_exporter(
    stage: Stage | None = None, unless: type[Exception] = UnsupportedError
) -> Iterator[None]:
    try:
        yield
    except unless:
        raise
    except (Exception, SystemExit) as error:  # a wrapped command may call sys.exit
        if isinstance(error, OSError) and error.errno in _DISK_FULL:
            raise UsageError(f"Cannot write the export: {error.strerror}.") from error
        message = f"the export failed: {summarise(error)}"
        stage = stage or features.failed_stage(error)
        raise ExportError(Finding("export-error", "model", message, stage=stage)) from error


def export_real(model: Model, behaviour: Behaviour, settings: Settings, path: Path) -> Draft:
    """Export a copy to `path`, which is alone in its folder. The draft holds no graph."""
    garbage.note_export(sum(weight.bytes for weight in model.weights))
    subject = model.copy()
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        first = Path(scratch, path.name)
        with exporter_at_work(), _autograd(behaviour, settings):
            draft = _run_exporter(subject, behaviour, settings, first)
            del subject  # a file that is saved again is read from disk
            if draft.graph is None and _needs_saving_again(model, settings, first):
                draft.graph = load_graph(first)
            if draft.graph is not None and not callable(settings.exporter):
                _settle_inputs(draft, model, settings)
        if draft.graph is None:
            for written in Path(scratch).iterdir():
                shutil.move(written, path.parent)
        else:
            if not callable(settings.exporter):
                declare_dimensions(draft.graph, model)
            save(draft, settings, path)
    return replace(draft, graph=None, notes=[*model.notes, *draft.notes])


def _run_exporter(model: Model, behaviour: Behaviour, settings: Settings, path: Path) -> Draft:
    if callable(settings.exporter):
        subject, call = model.program or model.module, model.call
        settings.exporter(subject, call.args, call.kwargs, str(path), **_asked_for(settings, model))
        if not path.is_file():
            raise FileNotFoundError("the exporter function wrote no file to its path argument")
        return Draft(None)
    if settings.exporter == "dynamo":
        return export_dynamo(model, behaviour, _without_saving(settings))
    if settings.exporter == "legacy":
        return legacy.export_legacy(model, behaviour, _without_saving(settings), fake=False)
    options = {k: v for k, v in settings.options.items() if k != "external_data"}
    return export_torchscript(model, behaviour, replace(settings, options=options), path)


def _asked_for(settings: Settings, model: Model) -> dict[str, Any]:
    """What the case knows, for an exporter function that has a parameter of that name."""
    assert callable(settings.exporter)
    try:
        wanted = list(inspect.signature(settings.exporter).parameters)[4:]
    except (TypeError, ValueError):
        return {}
    names = {source: model.input_names[source] for source in model.call.tensors()}
    axes: dict[str, dict[int, str]] = {}
    for axis in model.axes:
        axes.setdefault(names[axis.input], {})[axis.index] = axis.symbol
    offered = {
        "dynamic_shapes": dynamic_shapes(model, as_dims=not features.takes_axis_names()),
        "dynamic_axes": axes or None,
        "input_names": list(names.values()),
        "output_names": model.case.output_names and list(model.case.output_names),
    }
    return {name: value for name, value in offered.items() if name in wanted}


def _needs_saving_again(model: Model, settings: Settings, written: Path) -> bool:
    if settings.layout.layout or callable(settings.exporter):
        return bool(settings.layout.layout)
    # Above 2 GB, TorchScript strews files with names that the next model would overwrite.
    return bool(model.output_axes) or len(list(written.parent.iterdir())) > 1


def _settle_inputs(draft: Draft, model: Model, settings: Settings) -> None:
    """Attach the weights that went through the exporter as inputs, and record those that stay."""
    assert draft.graph is not None
    tensors, problems = own_weights(draft.graph, draft.pending, model.module)
    if problems:
        raise ValueError(f"the graph has inputs that the model lacks: {problems}")
    for value in [value for value in draft.graph.graph.inputs if value.name in tensors]:
        graphs.embed(draft.graph, value, tensors[str(value.name)])
    inputs = {name: key for name, key in draft.inputs.items() if name not in draft.pending}
    if settings.lift or any(key.role != "user" for key in inputs.values()):
        Record(inputs, draft.outputs).write_to(draft.graph)


def export_fake(model: Model, behaviour: Behaviour, settings: Settings) -> Draft:
    """The weights are left as pending inputs. No optimizer can fold them, so none runs yet."""
    garbage.note_export()
    settings = _without_saving(settings)
    with exporter_at_work(), _autograd(behaviour, settings):
        if settings.exporter == "legacy":
            draft = legacy.export_legacy(model, behaviour, settings, fake=True)
        else:
            options = {**settings.options, "optimize": False}
            draft = export_dynamo(model, behaviour, replace(settings, options=options))
    assert draft.graph is not None
    draft.pending |= detach_fakes(draft.graph, model)
    draft.notes += model.notes
    declare_dimensions(draft.graph, model)
    return draft


def owes_optimization(settings: Settings) -> bool:
    """Whether a real export with these settings would run the optimizer."""
    default = features.export_parameters().get("optimize")
    return settings.exporter == "dynamo" and bool(settings.options.get("optimize", default))


def save(draft: Draft, settings: Settings, path: Path) -> None:
    assert draft.graph is not None
    graph = draft.graph.graph
    if settings.options.get("keep_initializers_as_inputs"):
        listed = set(graph.inputs)
        graph.inputs.extend(value for value in graph.initializers.values() if value not in listed)
    with _blaming_the_exporter(unless=UsageError):  # its graph may not serialize
        save_graph(draft.graph, path, settings.layout)


def _autograd(behaviour: Behaviour, settings: Settings) -> AbstractContextManager[None]:
    """Gradients stay on, as in a plain script, unless they would flow into the model's state."""
    if not behaviour.written:
        return nullcontext()
    return torch.no_grad() if settings.exporter == "legacy" else compat.without_gradients()


def _without_saving(settings: Settings) -> Settings:
    return replace(
        settings, options={k: v for k, v in settings.options.items() if k not in _SAVING}
    )
