"""A graph that computes with other rounding than onnxruntime's CPU provider would give it."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedNodesPass

from harness.artifact import graphs, rewrites
from harness.artifact.storage.tensors import stored_tensors
from harness.core.wording import claim
from harness.verdict.constants import KERNEL_ULPS

HALF = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
# Their results are elements of their operands, so they round nothing.
MOVING = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Concat", "Split", "Slice", "Gather", "GatherElements", "GatherND", "Where", "Dropout"),
}
PRODUCTS = "MatMul", "Gemm", "Conv", "Einsum", "Attention", "LSTM", "GRU", "RNN"  # in a name
_SUMS = "MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "ReduceMean", "ReduceSum"
_FLOAT, _DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE
# Every supported onnxruntime has a float64 kernel for these.
_IN_DOUBLE = (
    *("MatMul", "Gemm", "Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Exp", "Log", "Tanh"),
    *("Sigmoid", "Softmax", "LogSoftmax", "ReduceMean", "ReduceSum", "CumSum"),
)


def has_half(model: ir.Model) -> bool:
    return bool(exact_counts(model))


def exact_counts(model: ir.Model) -> list[int]:
    """For each half type of the graph, how far it counts without a gap."""
    casts = (n.attributes.get_int("to") for n in model.graph.all_nodes() if n.op_type == "Cast")
    types = {*casts, *(tensor.dtype for _, tensor in stored_tensors(model))}
    return [2 ** (dtype.mantissa_bitwidth + 1) for dtype in HALF if dtype in types]


def to_real_half(model: ir.Model) -> None:
    """Each node computes in float32, and its result is rounded to its declared type, as on a GPU.

    The ports stay as they are. Every inner value keeps its name, and holds the rounded number.
    """
    infer_types(model)
    names, ports = graphs.names_in(model), {*model.graph.inputs, *model.graph.outputs}
    for graph in [graph for graph in model.graphs() if len(graph)]:
        nodes = list(graph)
        for value in dict.fromkeys((*graph.inputs, *graph.initializers.values())):
            if _is_half(value) and (value in ports or value.is_initializer()):
                graph.insert_before(nodes[0], _widened(value, names))
            elif _is_half(value):
                value.dtype = _FLOAT
        for node in nodes:
            compute_in_float(node)
            for value in filter(_is_half, node.outputs):
                if value in ports or node.op_type not in MOVING:
                    _round(node, value, value in ports, names)
                else:
                    value.dtype = _FLOAT


def to_double(model: ir.Model) -> None:
    """As far as there are kernels. The distance from such a run is the graph's own noise."""
    infer_types(model)
    rewrites.widen(model, _IN_DOUBLE, "float", "double")
    skip_round_trips(model, _DOUBLE, _FLOAT)


def roughen(model: ir.Model) -> None:
    """Each run adds new errors, such as other kernels make, to what goes into and comes out of
    the large sums. Other values may be exact, as a mask or a size is."""
    infer_types(model)
    names = graphs.names_in(model)
    sums = [node for node in model.graph if node.op_type in _SUMS]
    scale = KERNEL_ULPS * float(np.finfo(np.float32).eps)
    values = dict.fromkeys(v for node in sums for v in (node.inputs[0], node.outputs[0]) if v)
    for seed, value in enumerate(v for v in values if v.dtype == _FLOAT):
        uses, tape = list(value.uses()), ir.tape.Tape()
        noise = tape.op("RandomNormalLike", [value], {"scale": scale, "seed": seed + 1.0})
        rough = tape.op("Add", [value, tape.op("Mul", [value, noise])])
        for node in tape.nodes:
            node.name = node.outputs[0].name = claim("rough", names)
        model.graph.extend(tape.nodes)
        for reader, index in uses:
            reader.replace_input_with(index, rough)
        if value.is_graph_output():
            model.graph.outputs[:] = [rough if v is value else v for v in model.graph.outputs]
    model.graph.sort()


def skip_round_trips(model: ir.Model, wide: ir.DataType, narrow: ir.DataType) -> None:
    """Drop the rounding between two nodes that both compute in the `wide` type."""
    for back in [node for node in model.graph.all_nodes() if _casts_to(node, wide)]:
        middle = back.inputs[0]
        there = middle.producer() if middle else None
        if there and _casts_to(there, narrow) and (source := there.inputs[0]):
            if source.dtype == wide and back.outputs[0].is_graph_output():
                back.replace_input_with(0, source)
            elif source.dtype == wide:
                back.outputs[0].replace_all_uses_with(source)
    RemoveUnusedNodesPass()(model)


def _casts_to(node: ir.Node, dtype: ir.DataType) -> bool:
    return node.op_type == "Cast" and node.attributes.get_int("to") == dtype


def _is_half(value: ir.Value) -> bool:
    return value.dtype in HALF


def compute_in_float(node: ir.Node) -> None:
    for name, attribute in list(node.attributes.items()):
        if name in ("to", "dtype", "output_dtype") and attribute.value in HALF:
            node.attributes[name] = ir.AttrInt64(name, _FLOAT)
        elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in HALF:
            wide = attribute.value.numpy().astype(np.float32)
            node.attributes[name] = ir.AttrTensor(name, ir.tensor(wide))


def _round(node: ir.Node, value: ir.Value, is_port: bool, names: set[str]) -> None:
    half, name = value.dtype, str(value.name)
    value.dtype = _FLOAT
    if isinstance(value.type, ir.TensorType) and half and name:
        uses = list(value.uses())
        narrow = _cast(value, half, names)
        wide = _cast(narrow.outputs[0], _FLOAT, names)
        node.append([narrow, wide])
        for reader, index in uses:
            reader.replace_input_with(index, wide.outputs[0])
        heir = (narrow if is_port else wide).outputs[0]
        value.name, heir.name = claim(f"{name}_exact", names), name
        assert node.graph is not None
        node.graph.outputs[:] = [
            heir if output is value else output for output in node.graph.outputs
        ]


def _widened(value: ir.Value, names: set[str]) -> ir.Node:
    uses, cast = list(value.uses()), _cast(value, _FLOAT, names)
    for reader, index in uses:
        reader.replace_input_with(index, cast.outputs[0])
    return cast


def _cast(value: ir.Value, dtype: ir.DataType, names: set[str]) -> ir.Node:
    name = claim(f"{value.name}_{dtype.name.lower()}", names)
    result = ir.Value(name=name, type=ir.TensorType(dtype), shape=value.shape)
    return ir.node("Cast", [value], {"to": int(dtype)}, outputs=[result], name=f"round_{name}")


def infer_types(model: ir.Model) -> None:
    if model.functions:
        InlinePass()(model)
    model.graph.sort()
    graphs.infer_types(model)
    for node in model.graph.all_nodes():  # onnx stops at an operator of another domain
        for index, value in enumerate(node.outputs):
            if value.type is None and (like := next(_typed_alike(node, index, model), None)):
                value.dtype = like


def _typed_alike(node: ir.Node, index: int, model: ir.Model) -> Iterator[ir.DataType]:
    typed = [(n, value.dtype) for n, value in enumerate(node.inputs) if value and value.dtype]
    if node.op_type == "Cast":
        yield ir.DataType(node.attributes.get_int("to", 0))
    elif node.domain and not index and "Quantize" not in node.op_type:
        yield from (dtype for _, dtype in typed if dtype in HALF)
    with suppress(onnx.defs.SchemaError, KeyError):
        schema = onnx.defs.get_schema(node.op_type, model.opset_imports[node.domain], node.domain)
        variable = schema.outputs[: index + 1][-1].type_str
        if "Sequence" not in node.op_type:
            yield from (t for n, t in typed if schema.inputs[: n + 1][-1].type_str == variable)
