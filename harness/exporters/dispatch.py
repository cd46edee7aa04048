"""Driving any exporter, and turning its exceptions into findings."""

import errno
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.artifact import graphs
from harness.artifact.file import Record
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import save_graph
from harness.artifact.weights.attach import detach_fakes, own_weights
from harness.core.errors import ExportError, UnsupportedError, UsageError, summarise
from harness.core.findings import Finding, Stage
from harness.core.recipe import of_kind
from harness.core.wording import listed
from harness.exporters import garbage
from harness.exporters.control_flow.patching import rewritten
from harness.exporters.dimensions import declare_dimensions
from harness.exporters.exporter import Draft, Exporter, Settings
from harness.exporters.internals import features
from harness.exporters.internals.reuse import reused_setup
from harness.exporters.quiet import quiet
from harness.exporters.registry import EXPORTERS
from harness.exporters.switches import set_switches
from harness.model import compat
from harness.model.behaviour import Behaviour
from harness.model.isolation import isolated
from harness.model.loading import Model

_SUBJECTS = {"module": "an nn.Module", "script": "a ScriptModule", "program": "an ExportedProgram"}
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_present(exporter: Exporter) -> None:
    if not exporter.is_present():
        hint = f'; try exporter="{exporter.stand_in}"' if exporter.stand_in else ""
        raise UnsupportedError(f"this torch has no {exporter.name} exporter{hint}")


def check_supported(model: Model, settings: Settings, mode: str) -> None:
    exporter, is_script = settings.exporter, compat.is_script_module(model.module)
    check_present(exporter)
    if mode not in exporter.modes:
        able = " and ".join(name for name, other in EXPORTERS.items() if mode in other.modes)
        raise UnsupportedError(f"only the {able} exporters have a {mode} mode")
    subject = "script" if is_script else "module" if model.program is None else "program"
    if subject not in exporter.takes:
        raise UnsupportedError(f"{exporter} does not take {_SUBJECTS[subject]}")
    if exporter.opsets and settings.opset not in (None, *exporter.opsets):
        raise UnsupportedError(f"{exporter} has only opset {listed(map(str, exporter.opsets))}")
    if mode == "fake" and is_script:
        raise UnsupportedError("a ScriptModule cannot be built from fake tensors")
    if settings.lift and is_script:
        raise UnsupportedError("a ScriptModule cannot be lifted; give the nn.Module")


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
        raise ExportError(
            Finding("export-error", "model", message, stage=stage, cause="exporter-raised")
        ) from error


def export_real(model: Model, behaviour: Behaviour, settings: Settings, path: Path) -> Draft:
    """Export a copy to `path`, which is alone in its folder. The draft holds no graph."""
    garbage.note_export(sum(weight.bytes for weight in model.weights))
    subject = model.copy()
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        first = Path(scratch, path.name)
        with (
            _as_the_recipe_says(subject, settings),
            exporter_at_work(),
            _autograd(behaviour, settings),
        ):
            draft = settings.exporter.export(subject, behaviour, settings, first)
            del subject  # a file that is saved again is read from disk
            if draft.graph is None and _needs_saving_again(model, settings, first):
                draft.graph = load_graph(first)
            if draft.graph is not None and settings.exporter.is_configurable:
                _settle_inputs(draft, model, settings)
        if draft.graph is None:
            for written in Path(scratch).iterdir():
                shutil.move(written, path.parent)
        else:
            if settings.exporter.is_configurable:
                declare_dimensions(draft.graph, model)
            save(draft, settings, path)
    return replace(draft, graph=None, notes=[*model.notes, *draft.notes])


def _as_the_recipe_says(copy: Model, settings: Settings) -> AbstractContextManager[None]:
    set_switches(copy.module, of_kind(settings.remedies, "switch"))
    return rewritten(copy.module, of_kind(settings.remedies, "rewrite"))


def _needs_saving_again(model: Model, settings: Settings, written: Path) -> bool:
    if settings.layout.layout or not settings.exporter.is_configurable:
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


def export_fake(model: Model, behaviour: Behaviour, settings: Settings, path: Path) -> Draft:
    """The weights are left as pending inputs. No optimizer can fold them, so none runs yet."""
    garbage.note_export()
    settings = settings.without(settings.exporter.optimizer)
    with _as_the_recipe_says(model, settings), exporter_at_work(), _autograd(behaviour, settings):
        draft = settings.exporter.export(model, behaviour, settings, path)
    assert draft.graph is not None
    draft.pending |= detach_fakes(draft.graph, model)
    draft.notes += model.notes
    declare_dimensions(draft.graph, model)
    return draft


def save(draft: Draft, settings: Settings, path: Path) -> None:
    assert draft.graph is not None
    graph = draft.graph.graph
    if settings.options.get("keep_initializers_as_inputs"):
        listed = set(graph.inputs)
        graph.inputs.extend(value for value in graph.initializers.values() if value not in listed)
    with _blaming_the_exporter(unless=UsageError):  # its graph may not serialize
        save_graph(draft.graph, path, settings.layout)


def _autograd(behaviour: Behaviour, settings: Settings) -> AbstractContextManager[Any]:
    """Gradients stay on, as in a plain script, unless they would flow into state or a loop."""
    has_loops = of_kind(settings.remedies, "rewrite")
    is_off = (behaviour.written or has_loops) and not behaviour.takes_gradients
    return settings.exporter.without_gradients() if is_off else nullcontext()
