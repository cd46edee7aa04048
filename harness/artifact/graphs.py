"""Reading the ports of a loaded graph, and renaming and filling its values."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from harness.core.progress import silenced
from harness.core.schema import Key, Port
from harness.core.wording import claim

FX_NOTE = "pkg.torch.onnx.fx_node"  # where the dynamo exporter notes what a node came from
CHILD = "wrapped_model"  # the attribute under which our wrapper holds the model


def fed_inputs(model: ir.Model) -> list[ir.Value]:
    """The inputs that a caller must feed: one with an initializer is a weight with a default."""
    return [value for value in model.graph.inputs if value.name not in model.graph.initializers]


def embed(model: ir.Model, value: ir.Value, data: Any) -> None:
    """Turn a graph input into an initializer that holds `data`, an array or a tensor."""
    model.graph.inputs.remove(value)
    set_default(model, value, data)


def set_default(model: ir.Model, value: ir.Value, data: Any) -> None:
    if isinstance(data, np.ndarray):
        data = data.view()
        data.flags.writeable = False  # it may share the caller's memory
        data = ir.Tensor(data)
    data.name = value.name
    value.const_value = data
    model.graph.register_initializer(value)


def port(value: ir.Value, key: Key) -> Port:
    shape = None
    if value.shape is not None and not isinstance(value.type, ir.SequenceType):
        dims = (dim if isinstance(dim, int) else dim.value for dim in value.shape)
        # Some tools write an unknown size as -1, and dynamo_export a fixed one as a name.
        dims = (None if isinstance(dim, int) and dim < 0 else dim for dim in dims)
        shape = tuple(int(dim) if isinstance(dim, str) and dim.isdecimal() else dim for dim in dims)
    dtype = None
    if value.dtype not in (None, ir.DataType.UNDEFINED) and value.dtype is not None:
        dtype = str(value.dtype.numpy())
    return Port(value.name or "", *key, dtype, shape, isinstance(value.type, ir.SequenceType))


def rename(model: ir.Model, names: Mapping[ir.Value, str]) -> None:
    """Give values new, distinct names, moving aside any other value that has one of them."""
    values = dict.fromkeys(_values(model))
    wanted = set(names.values())
    taken = wanted | names_in(model)
    moves = dict(names)
    for value in values:
        if value not in names and value.name in wanted:
            moves[value] = claim(value.name, taken)
    ir.convenience.rename_values([*moves], [*moves.values()])


def names_in(model: ir.Model) -> set[str]:
    return {value.name or "" for value in _values(model)}


def _values(model: ir.Model) -> Iterable[ir.Value]:
    for graph in model.graphs():
        yield from graph.inputs
        yield from graph.initializers.values()
        for node in graph:
            yield from node.outputs


def unwrapped(name: str) -> str:
    """A path in our own wrapper, as a path in the model."""
    return "" if name == CHILD else name.removeprefix(f"{CHILD}.")


def type_as_stored(model: ir.Model) -> None:
    """onnxruntime's converter declares even the weights that it keeps as half."""
    for value in (value for graph in model.graphs() for value in graph.initializers.values()):
        if value.const_value is not None:
            value.dtype = value.const_value.dtype


def infer_types(model: ir.Model) -> None:
    """As far as onnx can."""
    type_as_stored(model)
    with silenced("onnx_ir.passes.common.shape_inference"):
        ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
