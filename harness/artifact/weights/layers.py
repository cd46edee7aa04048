"""The stored tensors that a node reads, also behind a cast or a dequantization."""

import onnx_ir as ir

ENCODING = ("QuantizeLinear", "DequantizeLinear", "Cast")


def constant_of(value: ir.Value | None) -> ir.TensorProtocol | None:
    """Also behind a cast or a dequantization."""
    return ir.convenience.get_const_tensor(_stored(value)) if value else None


def _stored(value: ir.Value) -> ir.Value:
    node = value.producer()
    source = node.inputs[0] if node and node.op_type in (*ENCODING, "Transpose") else None
    return _stored(source) if source else value


def has_weights(node: ir.Node) -> bool:
    tensors = filter(None, map(constant_of, node.inputs))
    return node.op_type not in ENCODING and any(len(t.shape) > 1 and t.size > 1 for t in tensors)


def is_table(value: ir.Value) -> bool:
    """Whether its rows are looked up. No optimizer folds anything into some rows of those."""
    readers = (node for node, place in value.uses() if place == 0)
    return any(
        node.op_type.startswith("Gather")
        or (node.op_type in ("Cast", "Identity") and is_table(node.outputs[0]))
        for node in readers
    )
