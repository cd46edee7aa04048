"""`torch.onnx.export(dynamo=False)`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from harness.artifact.graphs import FX_NOTE
from harness.artifact.storage.reading import load_graph
from harness.core.schema import Key
from harness.core.wording import claim
from harness.exporters.exporter import Draft, Exporter, Optimizer, Settings
from harness.exporters.internals import features
from harness.exporters.wrapper import Wrapper
from harness.model import compat, tree
from harness.model.behaviour import Behaviour
from harness.model.inputs.axes import specs_by_input
from harness.model.loading import Model


def export_torchscript(model: Model, behaviour: Behaviour, settings: Settings, path: Path) -> Draft:
    """Writes `path`. The draft has a graph only if that file still needs its ports renamed."""
    options: dict[str, Any] = {**features.torchscript_switch(), "opset_version": settings.opset}
    if any(module.training for module in model.module.modules()):
        # By default it would export the eval() variant, which is another model.
        options["training"] = torch.onnx.TrainingMode.PRESERVE
    options |= {k: v for k, v in settings.options.items() if k != "external_data"}

    if settings.lift or not _takes_directly(model, behaviour):
        wrapper = Wrapper(model, behaviour, settings.lift)
        flat = wrapper.module
        if compat.is_script_module(model.module):  # only a ScriptModule may call one
            flat = compat.as_script_module(flat, wrapper.args)
        torch.onnx.export(
            flat,
            wrapper.args,
            str(path),
            input_names=wrapper.input_names,
            output_names=wrapper.output_names,
            dynamic_axes=_dynamic_axes(wrapper.input_names, wrapper.specs),
            **options,
        )
        return wrapper.finish(load_graph(path))

    call = model.call
    sources = [name for name, leaf in call.leaves().items() if tree.is_data(leaf)]
    # An input that shared a weight's name would take that name away.
    taken = {*model.weights_by_name} - {*(model.case.input_names or ())}
    names = [claim(model.input_names[source], taken) for source in sources]
    specs = specs_by_input(model.axes)
    torch.onnx.export(
        model.module,
        (*call.args, {}) if call.args and isinstance(call.args[-1], dict) else call.args,
        str(path),
        input_names=names,
        output_names=list(model.case.output_names or ()),
        dynamic_axes=_dynamic_axes(names, [specs.get(source) for source in sources]),
        **options,
    )
    return Draft(None, {name: Key("user", s) for name, s in zip(names, sources, strict=True)})


def _takes_directly(model: Model, behaviour: Behaviour) -> bool:
    """It turns Python numbers into graph inputs, and passes every default by position."""
    if compat.is_script_module(model.module):
        return not compat.script_returns_dict(model.module)  # it has no operator for one
    call = model.call
    plain_inputs = not call.kwargs and len(call.tensors()) == len(call.leaves())
    plain_outputs = behaviour.has_native_outputs and not behaviour.returns_numbers
    fills_signature = call.labels == model.parameters
    return plain_inputs and plain_outputs and fills_signature and _is_builtin(call.args)


def _is_builtin(value: Any) -> bool:
    """The tracer rebuilds every container as a plain one, so a named tuple would lose its names."""
    branch = tree.branch(value)
    return branch is None or (
        type(value) in (tuple, list, dict) and all(map(_is_builtin, branch[0].values()))
    )


def _dynamic_axes(
    names: Sequence[str], specs: Sequence[dict[int, Any] | None]
) -> dict[str, dict[int, str]]:
    def label(name: str, axis: int, dim: Any) -> str:
        return dim if isinstance(dim, str) else getattr(dim, "__name__", f"{name}_dim{axis}")

    return {
        name: {axis: label(name, axis, dim) for axis, dim in spec.items()}
        for name, spec in zip(names, specs, strict=True)
        if spec
    }


TORCHSCRIPT = Exporter(
    "torchscript",
    export_torchscript,
    title="TorchScript",
    takes=("module", "script"),
    remedy_opsets=(20, 17),
    options=features.export_parameters,
    optimizer=Optimizer("do_constant_folding", "constant folding"),
    captures="trace",
    recognises=lambda graph: not any(FX_NOTE in node.metadata_props for node in graph.graph),
    alternative="dynamo",
)
