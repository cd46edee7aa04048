"""Runs one-node graphs on the CUDA provider and compares with numpy, using none of the harness.

usage: python suites/reproduce_cuda.py
"""

import numpy as np
import onnxruntime
from onnx import helper


def on_cuda(operator, feeds, outputs=1, **attributes):
    kind = helper.np_dtype_to_tensor_dtype(feeds[0].dtype)
    names, results = [f"in{n}" for n in range(len(feeds))], [f"out{n}" for n in range(outputs)]
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
        )
        for name, x in zip(names, feeds, strict=True)
    ]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, **attributes)],
        operator,
        inputs,
        [helper.make_tensor_value_info(name, kind, None) for name in results],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    provider = "CUDAExecutionProvider", {"use_tf32": "0"}
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=[provider], enable_fallback=0
    )
    if provider[0] not in session.get_providers():
        raise SystemExit("This needs onnxruntime-gpu and a GPU.")
    return session.run(None, dict(zip(names, feeds, strict=True)))[0]


def normalised(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def batch_norm_in_training(x):
    ones, zeros = np.ones(8, "f"), np.zeros(8, "f")
    feeds = [x.astype("f"), ones, zeros, zeros, ones]
    return on_cuda("BatchNormalization", feeds, 3, training_mode=1), normalised(x, 0)


def sum_of_nothing(x):
    return on_cuda("ReduceSum", [x[:0].astype("f"), np.array([0])], keepdims=0), x[:0].sum(0)


def layer_norm_in_float64(x):
    return on_cuda("LayerNormalization", [x, np.ones(8)]), normalised(x, 1)


def matmul_that_broadcasts_both(x):
    left, right = x.astype("f").reshape(2, 1, 4, 4), x.astype("f").reshape(1, 2, 4, 4)
    return on_cuda("MatMul", [left, right]), left @ right


def main():
    onnxruntime.set_default_logger_severity(4)
    onnxruntime.preload_dlls()
    x = np.random.default_rng(0).standard_normal((4, 8))
    faults = batch_norm_in_training, sum_of_nothing, layer_norm_in_float64
    for fault in (*faults, matmul_that_broadcasts_both):
        try:
            actual, expected = fault(x)
            print(f"{fault.__name__}: off by {np.abs(actual - expected).max():.1e}")
        except Exception as error:
            print(f"{fault.__name__}: {' '.join(str(error).split())[-200:]}")


if __name__ == "__main__":
    main()
