"""`torch.onnx.dynamo_export`, with `enable_fake_mode`, where torch still has them."""

from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import OutputFixPass
from torch import nn

from harness.artifact import graphs
from harness.core.job import MODES
from harness.core.schema import Key
from harness.exporters.dynamo import dynamic_shapes, inputs_in_order
from harness.exporters.exporter import Draft, Exporter, Settings
from harness.exporters.internals import features
from harness.exporters.wrapper import Wrapper
from harness.model import compat, tree
from harness.model.behaviour import Behaviour
from harness.model.copying import faking_copier
from harness.model.inputs.axes import with_dims
from harness.model.loading import Model
from harness.model.slots import view_id
from harness.model.tensors import view_as_array


class _Root(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.root_layer = layer

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.root_layer(*args, **kwargs)


def by_dynamo_export(model: Model, behaviour: Behaviour, settings: Settings, path: Path) -> Draft:
    options = settings.graph_options
    is_wrapped = _needs_wrapper(model, behaviour, settings)
    if is_wrapped:
        draft = _export_wrapped(model, behaviour, settings, options)
    else:
        if model.is_fake:
            with features.old_api().enable_fake_mode() as context:
                options["fake_context"] = context
            model = model.copy(faking_copier(context.fake_mode))
        has_state = any(key.role == "state" for key in behaviour.written)
        as_program = model.program is not None or (
            has_state and features.dynamo_export_lifts_programs()
        )
        draft = (_export_program if as_program else _export_module)(model, options)
        _apply_names(draft, model, behaviour)
    if (is_wrapped or model.program is not None) and not features.dynamo_export_lifts_programs():
        draft.notes.append("on this torch, dynamo_export hands a program to the dynamo one")
    return draft


def _needs_wrapper(model: Model, behaviour: Behaviour, settings: Settings) -> bool:
    if settings.lift or model.program is not None:
        return bool(settings.lift)
    # It calls each plain tensor attribute `_tensor_constantN`, which no checkpoint could fill.
    # Real mode goes the same way, so that the two files have the same ports.
    has_nameless = any(
        weight.kind == "attribute" and Key("state", weight.name) in behaviour.read
        for weight in model.weights
    )
    is_native = behaviour.has_native_outputs and tree.is_known_to_torch(model.call.arguments)
    return has_nameless or not is_native


def _is_bare_layer(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.nn.")


def _run(subject: Any, args: Any, kwargs: Any, options: dict[str, Any]) -> ir.Model:
    onnx = features.old_api()
    with features.dynamo_export_at_work():
        settings = onnx.ExportOptions(**options)
        program = onnx.dynamo_export(subject, *args, export_options=settings, **kwargs)
    return features.graph_of(program)


def _export_module(model: Model, options: dict[str, Any]) -> Draft:
    # It has one switch for all axes.
    options = {"dynamic_shapes": bool(model.axes), **options}
    is_bare = _is_bare_layer(model.module)
    root = _Root(model.module) if is_bare else model.module
    graph = _run(root, model.call.args, model.call.kwargs, options)
    draft = Draft(graph)
    if is_bare:
        draft.notes.append("exported inside a module: this exporter takes no bare torch.nn layer")
        values = [*graph.graph.inputs, *graph.graph.initializers.values()]
        prefixed = [value for value in values if str(value.name).startswith("root_layer.")]
        graphs.rename(graph, {v: str(v.name).removeprefix("root_layer.") for v in prefixed})
    # In fake mode the weights follow the user's inputs, under their own names.
    values, count = graphs.fed_inputs(graph), len(model.call.tensors())
    draft.inputs = inputs_in_order(values[:count], model)
    for name in (str(value.name) for value in values[count:]):
        weight = model.weights_by_name.get(name)
        draft.pending[name] = list(weight.names) if weight else [name]
    return draft


def _export_program(model: Model, options: dict[str, Any]) -> Draft:
    """The exporter lifts the weights and prepends the changed buffers; binding finds them."""
    program, notes = model.program, []
    if program is None:
        shapes = dynamic_shapes(model, as_dims=True)
        root = model.module
        if _is_bare_layer(root):
            root, shapes = _Root(root), shapes and {"args": tuple(shapes.values())}
        program = torch.export.export(
            root, model.call.args, model.call.kwargs, dynamic_shapes=shapes
        )
        notes.append("captured with torch.export first: only then does this exporter take state")
    graph = _run(program, model.call.args, model.call.kwargs, options)
    by_view = {view_id(weight.tensor): weight.name for weight in model.weights}
    users, draft = _user_inputs(graph, program, by_view)
    draft.inputs |= inputs_in_order(users, model)
    draft.notes += notes
    if any(key.role == "weight" for key in draft.inputs.values()):
        draft.notes.append("the exporter made the weights graph inputs, so the file holds none")
    return draft


def _export_wrapped(
    model: Model, behaviour: Behaviour, settings: Settings, options: dict[str, Any]
) -> Draft:
    """Its tracer cannot read the wrapper, and a plain trace loses the names of the weights.

    So every weight goes through as an input, and those that are not to stay one are attached.
    """
    wrapper = Wrapper(model, behaviour, settings.lift, weights_as_inputs=True)
    program = compat.capture_flat(wrapper.module, wrapper.args, [*map(with_dims, wrapper.specs)])
    graph = _run(program, program.example_inputs[0], {}, options)
    OutputFixPass()(graph)
    ports = [*_user_inputs(graph, program, {})[0], *graph.graph.outputs]
    graphs.rename(graph, dict(zip(ports, wrapper.input_names + wrapper.output_names, strict=True)))
    draft = wrapper.finish(graph)
    for value in list(graph.graph.inputs) if settings.lift != "all" else ():
        key = draft.inputs[str(value.name)]
        if key.role == "weight" and value.uses():
            draft.pending[str(value.name)] = list(model.weights_by_name[key.source].names)
        elif key.role == "weight":
            graph.graph.inputs.remove(value)
    return draft


def _user_inputs(
    graph: ir.Model, program: Any, weight_names: dict[Any, str]
) -> tuple[list[ir.Value], Draft]:
    """Sort out the lifted inputs. A constant made inside `forward` is put back into the file."""
    values, targets = graphs.fed_inputs(graph), compat.program_inputs(program)
    users, draft = [], Draft(graph)
    if len(values) != len(targets):  # this torch lifts nothing
        return values, draft
    tensors = compat.program_tensors(program)
    for value, target in zip(values, targets, strict=True):
        if target is None:
            users.append(value)
        elif name := weight_names.get(view_id(tensors[target])):
            draft.inputs[str(value.name)] = Key("weight", name)
        else:
            graphs.embed(graph, value, view_as_array(tensors[target]))
    return users, draft


def _apply_names(draft: Draft, model: Model, behaviour: Behaviour) -> None:
    """It has no option for the names of inputs and outputs."""
    graph, case = draft.graph, model.case
    assert graph is not None
    if not case.input_names and not case.output_names:
        return
    OutputFixPass()(graph)
    outputs = graph.graph.outputs[len(graph.graph.outputs) - len(behaviour.outputs) :]
    names = dict(zip(outputs, case.output_names or (), strict=False))
    for value in graph.graph.inputs if case.input_names else ():
        key = draft.inputs.get(str(value.name))
        if key is not None and key.role == "user":
            names[value] = model.input_names[key.source]
            draft.inputs[names[value]] = draft.inputs.pop(str(value.name))
    graphs.rename(graph, names)


DYNAMO_EXPORT = Exporter(
    "dynamo_export",
    by_dynamo_export,
    is_present=features.has_dynamo_export,
    modes=MODES,
    takes=("module", "program"),
    opsets=(18,),
    options=features.dynamo_export_parameters,
    without_gradients=torch.no_grad,
    alternative="dynamo",
)
