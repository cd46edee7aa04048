"""The program that lowers a file's precision with onnxruntime's own tools.

Like the worker, it is started as a script, perhaps by another Python. It reads its order as JSON.
"""

import json
import sys
from typing import Any


def to_half(order: dict[str, Any]) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = onnx.load(order["source"])
    half = convert_float_to_float16(model, keep_io_types=True, node_block_list=order["kept"])
    onnx.save(half, order["target"])


def to_int8(order: dict[str, Any]) -> None:
    """Unsigned weights, or signed ones of seven bits: other sums saturate on x86 without VNNI."""
    import numpy
    from onnxruntime import quantization

    common = {
        "nodes_to_exclude": order["kept"],
        "op_types_to_quantize": order["operators"],
        "per_channel": True,
    }
    if not order["calibration"]:
        unsigned = quantization.QuantType.QUInt8
        only = {"MatMulConstBOnly": True}
        quantization.quantize_dynamic(
            order["source"], order["target"], weight_type=unsigned, extra_options=only, **common
        )
        return
    inputs = (dict(numpy.load(file)) for file in order["calibration"])
    methods = {"get_next": lambda self: next(inputs, None)}
    reader = type("Reader", (quantization.CalibrationDataReader,), methods)()
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        order["source"],
        order["target"],
        reader,
        activation_type=unsigned,
        reduce_range=True,
        **common,
    )


if __name__ == "__main__":
    given = json.load(sys.stdin)
    (to_half if given["precision"] == "half" else to_int8)(given)
