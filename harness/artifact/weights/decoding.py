"""The real numbers that a stored tensor stands for, and how much rounding they went through."""

from contextlib import suppress
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx_ir as ir

from harness.artifact.storage.tensors import read
from harness.core.arrays import Array, is_float

# For each operator: the positions of its weight, scale and zero point, and the axis of a vector of
# scales. None is the operator's own attribute.
_QUANTIZED = {
    "DequantizeLinear": (0, 1, 2, None),
    "QLinearMatMul": (3, 4, 5, -1),
    "QLinearConv": (3, 4, 5, 0),
    "QGemm": (3, 4, 5, None),
    "DynamicQuantizeMatMul": (1, 2, 3, -1),
    "MatMulIntegerToFloat": (1, 3, 5, -1),
}
_FLOAT32_ROUNDING = 1e-5  # with room for a folded norm that does next to nothing
_FLUSHED = 1e-30  # a product on the way to so small a value may have lost its digits
_PASSING_ON = ("Cast", "DequantizeLinear", "Identity")


class Decoded(NamedTuple):
    """Each element may be off by `relative` times its size plus `absolute`."""

    values: Array
    relative: float = 0.0
    absolute: Array | float = 0.0
    is_quantized: bool = False


def decode(value: ir.Value, tensor: ir.TensorProtocol) -> Decoded | None:
    if tensor.dtype == ir.DataType.STRING:
        return None
    if tensor.dtype.itemsize <= 1 or tensor.dtype == ir.DataType.INT32:
        for node, position in value.uses():
            # The scales may have a layout that is new to us.
            with suppress(ValueError, IndexError, TypeError):
                if decoded := _dequantized(node, position, read(tensor)):
                    return decoded
    stored = read(tensor)
    if not is_float(stored.dtype):
        return Decoded(stored)
    if stored.itemsize > 2:
        return Decoded(stored, _FLOAT32_ROUNDING, _FLUSHED)
    limits = ml_dtypes.finfo(stored.dtype)
    # Converters round the smallest values up, so that none becomes zero.
    return Decoded(
        stored.astype(np.float32), float(limits.eps), max(float(limits.smallest_subnormal), 2e-7)
    )


def decoded_size(value: ir.Value, tensor: ir.TensorProtocol) -> int:
    packed = (node for node, place in value.uses() if node.op_type == "MatMulNBits" and place == 1)
    sizes = (node.attributes.get_int("K", 0) * node.attributes.get_int("N", 0) for node in packed)
    return next(sizes, tensor.size)


def is_table(value: ir.Value) -> bool:
    """Whether its rows are looked up. No optimizer folds anything into some rows of those."""
    return any(
        place == 0
        and (
            node.op_type.startswith("Gather")
            or (node.op_type in _PASSING_ON and is_table(node.outputs[0]))
        )
        for node, place in value.uses()
    )


def _dequantized(node: ir.Node, position: int, stored: Array) -> Decoded | None:
    if node.op_type == "Gather" and position == 0:
        return next(
            filter(None, (_dequantized(*use, stored) for use in node.outputs[0].uses())), None
        )
    if node.op_type == "MatMulNBits" and position == 1:
        return _unpacked(node, stored)
    if node.op_type in ("MatMulInteger", "ConvInteger") and position < 2:
        scale, zero = _later_scale(node, position), _constant(node, position + 2)
        axis = -1 if node.op_type == "MatMulInteger" else 0
    elif node.op_type in _QUANTIZED and position == _QUANTIZED[node.op_type][0]:
        _, scale_at, zero_at, given = _QUANTIZED[node.op_type]
        own = (
            1 - node.attributes.get_int("transB", 0)
            if node.op_type == "QGemm"
            else node.attributes.get_int("axis", 1)
        )
        scale, zero, axis = (
            _constant(node, scale_at),
            _constant(node, zero_at),
            own if given is None else given,
        )
    else:
        return None
    if scale is None:
        return None
    block = node.attributes.get_int("block_size", 0)

    def spread(array: Array) -> Array:
        if block:
            return array.repeat(block, axis).take(range(stored.shape[axis]), axis)
        return np.moveaxis(
            array.reshape(-1, *[1] * (stored.ndim - 1)), 0, axis if array.size > 1 else 0
        )

    return _in_steps(
        stored.astype(np.float32) - (0 if zero is None else spread(zero)), spread(scale)
    )


def _unpacked(node: ir.Node, stored: Array) -> Decoded | None:
    """Each column is cut into blocks with a scale each, and the first element has the low bits."""
    rows, columns, bits, block = (
        node.attributes.get_int(n, 4) for n in ("K", "N", "bits", "block_size")
    )

    def unpack(packed: Array) -> Array:
        parts = packed.reshape(columns, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
        return (parts & (2**bits - 1)).reshape(columns, -1).astype(np.float32)

    scale, zero = _constant(node, 2), _constant(node, 3, np.uint8)
    if scale is None or (zero is None and any(node.inputs[3:])):
        return None
    scale = scale.reshape(columns, -1)
    middle = np.full(scale.shape, 2.0 ** (bits - 1)) if zero is None else unpack(zero)
    middle, scale = (part.repeat(block, 1)[:, :rows] for part in (middle, scale))
    return _in_steps((unpack(stored)[:, :rows] - middle).T, scale.T)


def _in_steps(steps: Array, scale: Array) -> Decoded:
    return Decoded(steps * scale, 1e-3, 0.6 * np.broadcast_to(np.abs(scale), steps.shape), True)


def _later_scale(node: ir.Node, position: int) -> Array | None:
    """An integer product is cast, and multiplied by the product of its two scales."""
    for _ in range(3):
        node = next(iter(node.successors()), node)
        for scales in (n for n in node.predecessors() if node.op_type == n.op_type == "Mul"):
            own = _constant(scales, position)
            return _constant(scales, 1 - position) if own is None else own
    return None


def _constant(node: ir.Node, position: int, only: type | None = None) -> Array | None:
    value = node.inputs[position] if position < len(node.inputs) else None
    if value is None or (tensor := ir.convenience.get_const_tensor(value)) is None:
        return None
    array = read(tensor)
    return array.astype(np.float32) if only is None else array if array.dtype == only else None
