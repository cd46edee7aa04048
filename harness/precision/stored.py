"""Whether a file is of lower precision than its model."""

import re
from collections import Counter

import onnx_ir as ir

from harness.artifact.file import Record
from harness.artifact.storage.tensors import stored_tensors
from harness.precision.real_half import HALF, has_half
from harness.reference.trials import Reference

_QUANTIZED = re.compile(r"(?i:quantize)|Integer|NBits|Bnb4|^Q[A-Z]")


def precision_of(graph: ir.Model, reference: Reference) -> str:
    """A model that itself computes in few bits must be matched by its file, element by element."""
    stored = stored_precision(graph)
    own = reference.operands.precisions if stored != "full" else set()
    if stored in own:
        return "half" if "half" not in own and is_mostly_half(graph) else "full"
    return stored


def stored_precision(graph: ir.Model) -> str:
    bodies = graph.graph, *(function.graph for function in graph.functions.values())
    if any(is_quantized(node) for body in bodies for node in body.all_nodes()):
        return "quantized"
    return "half" if is_mostly_half(graph) else "full"


def is_quantized(node: ir.Node) -> bool:
    return node.domain in ("", "com.microsoft") and bool(_QUANTIZED.search(node.op_type))


def is_mostly_half(model: ir.Model) -> bool:
    """Or `fix` has converted it, and may have kept most weights as they were."""
    if Record.read_from(model).precision == "half" and has_half(model):
        return True
    takes_half = any(value.dtype in HALF for value in model.graph.inputs)
    elements: Counter[bool] = Counter()
    for _, tensor in stored_tensors(model):
        if tensor.dtype.is_floating_point() and tensor.size > 1:
            elements[tensor.dtype.itemsize == 2] += tensor.size
    return elements[True] > elements[False] or (not elements and takes_half)
