"""A graph that computes with other rounding than onnxruntime's CPU provider would give it."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedNodesPass

from harness.artifact import graphs, rewrites
from harness.artifact.storage.tensors import stored_tensors
from harness.precision.building import Builder, pass_on
from harness.precision.half_kernels import inside_fusions, round_inside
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
    types: set[object] = {*casts, *(tensor.dtype for _, tensor in stored_tensors(model))}
    types |= {value.dtype for value in model.graph.inputs}
    return [2 ** (dtype.mantissa_bitwidth + 1) for dtype in HALF if dtype in types]


def to_real_half(model: ir.Model) -> None:
    """Each node computes in float32, and its result is rounded to its declared type, as on a GPU.

    The ports stay as they are. Every inner value keeps its name, and holds the rounded number.
    """
    infer_types(model)
    builder, fused = Builder(model), {*inside_fusions(model)}
    ports = {*model.graph.inputs, *model.graph.outputs}
    for graph in [graph for graph in model.graphs() if len(graph)]:
        nodes = list(graph)
        for value in dict.fromkeys((*graph.inputs, *graph.initializers.values())):
            if value.dtype in HALF and (value in ports or value.is_initializer()):
                uses = list(value.uses())
                wide = builder.before(nodes[0]).op("Cast", value, to=int(_FLOAT))
                for reader, index in uses:
                    reader.replace_input_with(index, wide)
            elif value.dtype in HALF:
                value.dtype = _FLOAT
        for node in nodes:
            compute_in_float(node)
            halves = {value: value.dtype for value in node.outputs if value.dtype in HALF}
            for value, half in halves.items():
                is_port, value.dtype = value in ports, _FLOAT
                if is_port or not (node.op_type in MOVING or value in fused):
                    _round(builder.after(node), value, half, is_port)
            if node.inputs and node.outputs[0] in halves.keys() - fused:
                round_inside(node, halves[node.outputs[0]], builder)


def to_double(model: ir.Model) -> None:
    """As far as there are kernels. The distance from such a run is the graph's own noise."""
    infer_types(model)
    rewrites.widen(model, _IN_DOUBLE, "float", "double")
    skip_round_trips(model, _DOUBLE, _FLOAT)


def roughen(model: ir.Model) -> None:
    """Each run adds new errors, such as other kernels make, to what goes into and comes out of
    the large sums. Other values may be exact, as a mask or a size is."""
    infer_types(model)
    builder, scale = Builder(model), KERNEL_ULPS * float(np.finfo(np.float32).eps)
    sums = [node for node in model.graph if node.op_type in _SUMS]
    values = dict.fromkeys(v for node in sums for v in (node.inputs[0], node.outputs[0]) if v)
    for seed, value in enumerate(v for v in values if v.dtype == _FLOAT):
        uses, op = list(value.uses()), builder.before(model.graph[0]).op
        noise = op("RandomNormalLike", value, scale=scale, seed=seed + 1.0)
        pass_on(value, op("Add", value, op("Mul", value, noise)), uses)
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


def compute_in_float(node: ir.Node) -> None:
    for name, attribute in list(node.attributes.items()):
        if name in ("to", "dtype", "output_dtype") and attribute.value in HALF:
            node.attributes[name] = ir.AttrInt64(name, _FLOAT)
        elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in HALF:
            wide = attribute.value.numpy().astype(np.float32)
            node.attributes[name] = ir.AttrTensor(name, ir.tensor(wide))


def _round(builder: Builder, value: ir.Value, half: ir.DataType, is_port: bool) -> None:
    if isinstance(value.type, ir.TensorType) and value.name:
        uses = list(value.uses())
        narrow = builder.op("Cast", value, to=int(half))
        wide = builder.op("Cast", narrow, to=int(_FLOAT))
        pass_on(value, narrow if is_port else wide, [])
        narrow.type = ir.TensorType(half)
        for reader, index in uses:
            reader.replace_input_with(index, wide)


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
