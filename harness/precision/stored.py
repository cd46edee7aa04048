"""The precision in which a file stores its weights."""

from collections import Counter

import onnx_ir as ir

from harness.artifact.file import Record
from harness.artifact.storage.tensors import stored_tensors
from harness.precision.real_half import has_half

_READS_QUANTIZED = ("Dequantize", "Integer", "QLinear", "NBits", "Bnb4", "Quantized")
_ALSO = ("QAttention", "QGemm", "QMoE", "QEmbedLayerNormalization")


def stored_precision(graph: ir.Model) -> str:
    if reads_quantized_weights(graph):
        return "quantized"
    return "half" if is_mostly_half(graph) else "full"


def reads_quantized_weights(model: ir.Model) -> bool:
    def is_packed(value: ir.Value | None) -> bool:
        tensor = value and ir.convenience.get_const_tensor(value)
        return bool(tensor and len(tensor.shape) > 1 and tensor.dtype.itemsize <= 1)

    nodes = (node for graph in model.graphs() for node in graph)
    readers = (
        node
        for node in nodes
        if node.op_type in _ALSO
        or node.op_type.startswith("DynamicQuantize")
        or any(part in node.op_type for part in _READS_QUANTIZED)
        or (node.op_type == "Gather" and _is_dequantized(node))
    )
    return any(is_packed(value) for node in readers for value in node.inputs)


def _is_dequantized(node: ir.Node) -> bool:
    return any(user.op_type == "DequantizeLinear" for user in node.successors())


def is_mostly_half(model: ir.Model) -> bool:
    """Or `fix` has converted it, and may have kept most weights as they were."""
    if Record.read_from(model).precision == "half" and has_half(model):
        return True
    elements: Counter[bool] = Counter()
    for _, tensor in stored_tensors(model):
        if tensor.dtype.is_floating_point() and tensor.size > 1:
            elements[tensor.dtype.itemsize == 2] += tensor.size
    return elements[True] > elements[False]
