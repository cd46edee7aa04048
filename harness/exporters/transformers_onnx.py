"""transformers' own exporter, which is the dynamo exporter under that library's patches."""

import importlib
from pathlib import Path

import onnx_ir as ir
from packaging.version import Version

from harness.artifact import graphs
from harness.core.errors import UnsupportedError
from harness.exporters.dynamo import dynamic_shapes, inputs_in_order
from harness.exporters.exporter import Draft, Exporter, Optimizer, Settings
from harness.exporters.internals import features
from harness.model.behaviour import Behaviour
from harness.model.loading import Model
from harness.report.results import installed_version

_FROM = Version("5.23")


def is_present() -> bool:
    return features.has_dynamo() and Version(installed_version("transformers") or "0") >= _FROM


def is_made_for(model: Model) -> bool:
    return any(kind.__name__ == "PreTrainedModel" for kind in type(model.module).__mro__)


def export_by_transformers(
    model: Model, behaviour: Behaviour, settings: Settings, path: Path
) -> Draft:
    if not is_made_for(model):
        raise UnsupportedError("the transformers exporter takes only that library's models")
    if settings.lift:
        raise UnsupportedError("the transformers exporter lifts nothing")
    features.forget_earlier_exports()
    library = importlib.import_module("transformers.exporters.exporter_onnx")
    config = library.OnnxConfig(
        dynamic_shapes=dynamic_shapes(model, as_dims=True),
        prefer_deferred_runtime_asserts_over_guards=True,
        opset_version=settings.opset,
        **settings.graph_options,
    )
    graph, _ = library.OnnxExporter().export_program(model.module, model.call.arguments, config)
    inputs = graphs.fed_inputs(graph)
    keys = [*inputs_in_order(inputs, model).values()]
    names = {value: model.input_names[key.source] for value, key in zip(inputs, keys, strict=False)}
    names |= dict(zip(graph.graph.outputs, model.case.output_names or (), strict=False))
    graphs.rename(graph, names)
    _name_axes(graph, dict(zip((key.source for key in keys), inputs, strict=False)), model)
    return Draft(graph, inputs_in_order(inputs, model))


def _name_axes(graph: ir.Model, inputs: dict[str, ir.Value], model: Model) -> None:
    """It leaves them the symbols of torch.export."""
    shapes = ((axis, inputs[axis.input].shape) for axis in model.axes if axis.input in inputs)
    dims = (
        (shape[a.index], a.symbol) for a, shape in shapes if shape and not a.offset and a.step == 1
    )
    names = {str(dim): symbol for dim, symbol in dims if not isinstance(dim, int)}
    for value in (*graph.graph.inputs, *(v for n in graph.graph.all_nodes() for v in n.outputs)):
        if value.shape is not None:
            value.shape = ir.Shape([names.get(str(dim), dim) for dim in value.shape])


TRANSFORMERS = Exporter(
    "transformers",
    export_by_transformers,
    is_present=is_present,
    takes=("module",),
    options=lambda: {"optimize": True, "ort_fusions": None},
    optimizer=Optimizer("optimize", "the exporter's optimizer"),
    stand_in="dynamo",
    is_made_for=is_made_for,
)
