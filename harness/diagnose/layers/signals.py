"""The real numbers that flow between the layers of a file in lower precision."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from harness.artifact.storage.tensors import read
from harness.artifact.weights.layers import constant_of
from harness.core.arrays import Array, is_float
from harness.diagnose.values import Graph, Values
from harness.runtime.session import Backend

_MOST_ELEMENTS = 5 * 10**8


def signals_of(graph: Graph, feeds: Mapping[str, Array], backend: Backend) -> dict[str, Array]:
    """By name, in order. A layer's own rounding and bias belong to it, so a value that still
    waits for one of those is left out."""
    if graph.elements > _MOST_ELEMENTS:
        raise MemoryError("the intermediate tensors are too large; try a smaller example")
    names = [name for name, value in graph.values.items() if _is_finished(value)]
    values, found = Values(graph, names, feeds, backend, 1), {}
    for name in names:
        if (array := values.get(name)) is None or not array.size:
            continue
        if is_float(array.dtype):
            found[name] = array.astype(np.float32, copy=False)
        elif array.dtype.kind in "iu" and (steps := _steps_of(graph.values[name])):
            found[name] = (array.astype(np.float32) - steps[1]) * steps[0]
    return found


def _is_finished(value: ir.Value) -> bool:
    node, readers = value.producer(), value.consumers()
    assert node is not None
    if value.is_graph_output():
        return True
    if constant_of(value) is not None or not readers:
        return False
    if node.op_type == "Cast" and any("Integer" in n.op_type for n in node.predecessors()):
        return False
    if all(reader.op_type == "QuantizeLinear" or _rounds(reader) for reader in readers):
        return False
    if node.op_type == "QuantizeLinear" and readers[0].op_type == "DequantizeLinear":
        return False
    return not _rounds(node) and not all(map(_adds_a_bias, readers))


def _rounds(node: ir.Node) -> bool:
    halves = ir.DataType.FLOAT16, ir.DataType.BFLOAT16
    is_to_half = node.op_type == "Cast" and node.attributes.get_int("to") in halves
    return is_to_half and not node.outputs[0].is_graph_output()


def _adds_a_bias(node: ir.Node) -> bool:
    operands = node.inputs[::3] if node.op_type == "QLinearAdd" else node.inputs
    tensors = filter(None, map(constant_of, operands[:2]))
    return node.op_type.endswith("Add") and any(len(t.shape) == 1 < t.size for t in tensors)


def _steps_of(value: ir.Value) -> tuple[float, float] | None:
    """A quantized operator takes a scale and a zero point right after each operand."""
    for node, place in value.uses():
        after = [
            tensor for tensor in map(constant_of, node.inputs[place + 1 : place + 3]) if tensor
        ]
        if len(after) == 2 and after[0].dtype.is_floating_point() and after[0].size == 1:
            return read(after[0]).item(), read(after[1]).item()
    return None
