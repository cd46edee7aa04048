"""Choosing the exporter, and turning its exceptions into findings."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import torch

from harness import artifact, compat
from harness.errors import ExportError, UnsupportedError, summarise
from harness.exporters import legacy
from harness.exporters.dynamo import export_dynamo
from harness.exporters.quiet import quiet
from harness.exporters.settings import Draft, Settings
from harness.exporters.torchscript import export_torchscript
from harness.findings import Finding, Stage
from harness.model.isolation import isolated
from harness.model.loading import Model
from harness.reference.behaviour import Behaviour
from harness.weights.attach import attach, detach_fakes, read_checkpoint

# Options that the dynamo exporter applies when it writes the file.
_SAVING = ("external_data", "keep_initializers_as_inputs")


def check_present(settings: Settings) -> None:
    if isinstance(settings.exporter, str) and not compat.has_exporter(settings.exporter):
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
    try:
        with isolated(), quiet(), compat.no_fake_constants():
            yield
    except UnsupportedError:
        raise
    except Exception as error:
        message = f"the export failed: {summarise(error)}"
        stage = stage or compat.failed_stage(error)
        raise ExportError(Finding("export-error", "model", message, stage=stage)) from error


def export_real(model: Model, behaviour: Behaviour, settings: Settings, path: Path) -> Draft:
    """Export a copy to `path`, which is alone in its folder. The draft holds no graph."""
    subject = model.copy()
    with (
        tempfile.TemporaryDirectory(dir=path.parent) as scratch,
        exporter_at_work(),
        _autograd(behaviour, settings),
    ):
        if callable(settings.exporter):
            given = subject.program or subject.module
            settings.exporter(given, subject.call.args, subject.call.kwargs, str(path))
            if not path.is_file():
                raise FileNotFoundError("the exporter function wrote no file to its path argument")
            return Draft(None)
        if settings.exporter == "dynamo":
            draft = export_dynamo(subject, behaviour, _without_saving(settings))
        elif settings.exporter == "legacy":
            draft = legacy.export_legacy(subject, behaviour, _without_saving(settings), fake=False)
        else:
            options = {k: v for k, v in settings.options.items() if k != "external_data"}
            first = Path(scratch, path.name)
            draft = export_torchscript(
                subject, behaviour, replace(settings, options=options), first
            )
            if draft.graph is None and settings.options.get("external_data"):
                draft.graph = artifact.load(first)
        if draft.graph is None:
            for written in Path(scratch).iterdir():
                shutil.move(written, path.parent)
        else:
            if problems := attach(draft.graph, draft.pending, read_checkpoint(model.module)):
                raise ValueError(f"the graph has inputs that the model lacks: {problems}")
            inputs = {name: key for name, key in draft.inputs.items() if name not in draft.pending}
            if settings.lift or any(key.role != "user" for key in inputs.values()):
                artifact.Record(inputs, draft.outputs).write_to(draft.graph)
            save(draft, settings, path)
    return replace(draft, graph=None)


def export_fake(model: Model, behaviour: Behaviour, settings: Settings) -> Draft:
    """The weights are left as pending inputs. No optimizer can fold them, so none runs yet."""
    settings = _without_saving(settings)
    with exporter_at_work(), _autograd(behaviour, settings):
        if settings.exporter == "legacy":
            draft = legacy.export_legacy(model, behaviour, settings, fake=True)
        else:
            options = {**settings.options, "optimize": False}
            draft = export_dynamo(model, behaviour, replace(settings, options=options))
    assert draft.graph is not None
    draft.pending |= detach_fakes(draft.graph, model)
    return draft


def owes_optimization(settings: Settings) -> bool:
    """Whether a real export with these settings would run the optimizer."""
    default = compat.export_parameters().get("optimize")
    return settings.exporter == "dynamo" and bool(settings.options.get("optimize", default))


def save(draft: Draft, settings: Settings, path: Path) -> None:
    assert draft.graph is not None
    graph = draft.graph.graph
    if settings.options.get("keep_initializers_as_inputs"):
        listed = set(graph.inputs)
        graph.inputs.extend(value for value in graph.initializers.values() if value not in listed)
    artifact.save(draft.graph, path, settings.options.get("external_data"))


def _autograd(behaviour: Behaviour, settings: Settings) -> AbstractContextManager[None]:
    """Gradients stay on, as in a plain script, unless they would flow into the model's state."""
    if not behaviour.written:
        return nullcontext()
    return torch.no_grad() if settings.exporter == "legacy" else compat.without_gradients()


def _without_saving(settings: Settings) -> Settings:
    return replace(
        settings, options={k: v for k, v in settings.options.items() if k not in _SAVING}
    )
