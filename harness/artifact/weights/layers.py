"""The stored tensors that a node reads, also behind a cast or a dequantization."""

import onnx_ir as ir

from harness.artifact.weights.decoding import Decoded, decode

ENCODING = ("QuantizeLinear", "DequantizeLinear", "Cast")


def constant_of(value: ir.Value | None) -> ir.TensorProtocol | None:
    """Also behind a cast or a dequantization."""
    return ir.convenience.get_const_tensor(_stored(value)) if value else None


def weight_of(node: ir.Node | None) -> Decoded | None:
    """The largest tensor that it reads, as real numbers."""
    pairs = [(_stored(v), t) for v in (node.inputs if node else ()) if v and (t := constant_of(v))]
    return decode(*max(pairs, key=lambda pair: pair[1].size)) if pairs else None


def _stored(value: ir.Value) -> ir.Value:
    node = value.producer()
    source = node.inputs[0] if node and node.op_type in (*ENCODING, "Transpose") else None
    return _stored(source) if source else value


def has_weights(node: ir.Node) -> bool:
    tensors = filter(None, map(constant_of, node.inputs))
    return node.op_type not in ENCODING and any(len(t.shape) > 1 and t.size > 1 for t in tensors)
