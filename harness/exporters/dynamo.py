"""`torch.onnx.export(dynamo=True)`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch

from harness.artifact import graphs
from harness.artifact.graphs import FX_NOTE
from harness.core.job import MODES
from harness.core.recipe import of_kind
from harness.core.schema import Key
from harness.exporters.exporter import Draft, Exporter, Optimizer, Settings
from harness.exporters.internals import features
from harness.exporters.internals.translations import own_translations
from harness.exporters.wrapper import Wrapper
from harness.model import compat, tree
from harness.model.behaviour import Behaviour
from harness.model.inputs.axes import specs_by_input, with_dims
from harness.model.loading import Model


def export_dynamo(model: Model, behaviour: Behaviour, settings: Settings, path: Path) -> Draft:
    features.forget_earlier_exports()
    options = {
        "verbose": False,
        **settings.graph_options,
        "dynamo": True,
        "opset_version": settings.opset,
    }
    ours = own_translations() if of_kind(settings.remedies, "operator") else {}
    theirs = options.get("custom_translation_table") or {}
    if table := {**ours, **model.case.translations, **theirs}:
        options["custom_translation_table"] = table
    if compat.is_script_module(model.module):
        return _export_script(model, options)
    if settings.lift or not _takes_directly(model, behaviour):
        return _export_wrapped(Wrapper(model, behaviour, settings.lift), options)

    args, kwargs = model.call.args, model.call.kwargs
    if not kwargs and args and isinstance(args[-1], dict):
        args = (*args, {})  # or the exporter takes the last input for keyword arguments
    program = torch.onnx.export(
        model.program or model.module,
        args,
        kwargs=kwargs,
        dynamic_shapes=dynamic_shapes(model, as_dims=not features.takes_axis_names()),
        **_port_names(model),
        **options,
    )
    return _draft(program, model)


def _takes_directly(model: Model, behaviour: Behaviour) -> bool:
    if model.program is not None:
        return True
    arguments = model.call.arguments
    # dynamic_shapes goes by argument name, which *args and **kwargs hide.
    can_name_axes = not model.axes or arguments.keys() <= set(model.parameters)
    if model.axes and model.case.input_names and not features.takes_axis_names():
        can_name_axes = False  # this exporter would look the axes up by those names, and fail
    return can_name_axes and behaviour.has_native_outputs and tree.is_known_to_torch(arguments)


def _export_wrapped(wrapper: Wrapper, options: dict[str, Any]) -> Draft:
    specs = wrapper.specs if features.takes_axis_names() else map(with_dims, wrapper.specs)
    program: Any = torch.onnx.export(
        wrapper.module,
        wrapper.args,
        dynamic_shapes=tuple(specs) if any(wrapper.specs) else None,
        input_names=wrapper.input_names,
        output_names=wrapper.output_names,
        **options,
    )
    return replace(wrapper.finish(features.graph_of(program)), program=program.exported_program)


def _export_script(model: Model, options: dict[str, Any]) -> Draft:
    converted = compat.script_to_program(model.module, model.call.args)
    program = torch.onnx.export(converted, (), **_port_names(model), **options)
    draft = _draft(program, model)
    draft.notes.append("converted with TS2EPConverter first: the exporter takes no ScriptModule")
    return draft


def _port_names(model: Model) -> dict[str, Any]:
    names = [model.input_names[name] for name in model.call.tensors()]
    return {
        "input_names": names if model.case.input_names else None,
        "output_names": model.case.output_names,
    }


def dynamic_shapes(model: Model, as_dims: bool) -> dict[str, Any] | None:
    is_given = model.case.dynamic_shapes is not None or model.case.dynamic_axes is not None
    if not model.axes or not is_given:
        return None
    specs = specs_by_input(model.axes)

    def mirror(value: Any, name: str) -> Any:
        branch = tree.branch(value)
        if branch is None:
            return with_dims(specs.get(name)) if as_dims else specs.get(name)
        items = [mirror(child, tree.join(name, label)) for label, child in branch[0].items()]
        # torch wants a plain list in place of a container class of the user's.
        return branch[1](items) if isinstance(value, tuple | list) or type(value) is dict else items

    return {name: mirror(value, name) for name, value in model.call.arguments.items()}


def inputs_in_order(values: Sequence[ir.Value], model: Model) -> dict[str, Key]:
    """Exporters built on dynamo keep every tensor input, in order, under names of their own."""
    keys = [Key("user", source) for source in model.call.tensors()]
    if len(values) != len(keys):
        return {}
    return {str(value.name): key for value, key in zip(values, keys, strict=True)}


def _draft(program: Any, model: Model) -> Draft:
    graph = features.graph_of(program)
    return Draft(
        graph, inputs_in_order(graphs.fed_inputs(graph), model), program=program.exported_program
    )


DYNAMO = Exporter(
    "dynamo",
    export_dynamo,
    is_present=features.has_dynamo,
    modes=MODES,
    remedy_opsets=(23, 18),
    options=features.export_parameters,
    optimizer=Optimizer("optimize", run=features.optimize_like_the_exporter),
    captures="program",
    decomposes=True,
    recognises=lambda graph: any(FX_NOTE in node.metadata_props for node in graph.graph),
    stand_in="dynamo_export",
    alternative="torchscript",
)
