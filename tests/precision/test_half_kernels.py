"""Float16 graphs in which a value on the way overflows, and what an H100 made of each."""

import numpy as np
import onnx
import pytest

from harness import Case
from tests.support import check

RANDOM = np.random.default_rng(0)


def normal(scale, *shape):
    return scale * RANDOM.standard_normal(shape)


LOUD, ONES = normal(1000, 2, 8, 256), np.ones(256)
UP_THEN_DOWN = np.repeat([1000.0, -1000.0], 2048) + 1
HEADS = {name: normal(150, 1, 16, 128) for name in "qk"} | {"v": normal(1, 1, 16, 128)}
LAST = "axes = Constant<value_ints=[-1]>()"
TWO, TINY = "two = Constant<value=T {TWO}>()", "eps = Constant<value=T {EPS}>()"
RMS = f"{LAST} {TWO} {TINY} p = Pow(d, two) m = ReduceMean(p, axes) "
RMS += "e = Add(m, eps) r = Sqrt(e) n = Div(d, r)"

GRAPHS = {
    "LayerNormalization": ("y = LayerNormalization(x, s)", {"x": LOUD, "s": ONES}),
    "RMSNormalization": ("y = RMSNormalization(x, s)", {"x": LOUD, "s": ONES}),
    "SimplifiedLayerNormalization": (
        "y = SimplifiedLayerNormalization(x, s)",
        {"x": LOUD, "s": ONES},
    ),
    "SkipLayerNormalization": (
        "y = com.microsoft.SkipLayerNormalization(x, x, s, s)",
        {"x": LOUD, "s": ONES},
    ),
    "SkipLayerNormalization, sum too large": (
        "y = com.microsoft.SkipLayerNormalization(x, x, s, s)",
        {"x": 40000 * np.sign(LOUD), "s": ONES},
    ),
    "SkipSimplifiedLayerNormalization": (
        "y = com.microsoft.SkipSimplifiedLayerNormalization(x, x, s)",
        {"x": LOUD, "s": ONES},
    ),
    "RMS norm as nodes": (f"d = Identity(x) {RMS} y = Identity(n)", {"x": LOUD}),
    "RMS norm as nodes, with a weight": (
        f"d = Identity(x) {RMS} y = Mul(n, s)",
        {"x": LOUD, "s": ONES},
    ),
    "ReduceSum": ("y = ReduceSum(x)", {"x": UP_THEN_DOWN}),
    "ReduceMean": (f"{LAST} y = ReduceMean(x, axes)", {"x": np.abs(LOUD)}),
    "ReduceL2": (f"{LAST} y = ReduceL2(x, axes)", {"x": LOUD}),
    "ReduceLogSumExp": (f"{LAST} y = ReduceLogSumExp(x, axes)", {"x": LOUD}),
    "LpNormalization": ("y = LpNormalization(x)", {"x": LOUD}),
    "GlobalAveragePool": ("y = GlobalAveragePool(x)", {"x": np.abs(LOUD)}),
    "CumSum": ("a = Constant<value_int=0>() y = CumSum(x, a)", {"x": np.ones(4096)}),
    "Softmax": ("y = Softmax(x)", {"x": LOUD}),
    "LogSoftmax": ("y = LogSoftmax(x)", {"x": LOUD}),
    "Softplus": ("y = Softplus(x)", {"x": LOUD}),
    "Gelu by tanh": ('y = Gelu<approximate="tanh">(x)', {"x": LOUD}),
    "FastGelu": ("y = com.microsoft.FastGelu(x)", {"x": LOUD}),
    "MatMul": ("y = MatMul(a, b)", {"a": np.tile(UP_THEN_DOWN, (8, 1)), "b": np.ones((4096, 8))}),
    "MatMul, then a scale": (
        "p = MatMul(a, b) c = Constant<value=T {EPS}>() y = Mul(p, c)",
        {"a": normal(200, 8, 64), "b": normal(200, 64, 8)},
    ),
    "Gemm with alpha": (
        "y = Gemm<alpha=0.001>(a, b)",
        {"a": normal(200, 8, 64), "b": normal(200, 64, 8)},
    ),
    "Conv": (
        "y = Conv(x, w)",
        {"x": np.tile(UP_THEN_DOWN[:, None, None], (1, 1, 4, 4)), "w": np.ones((8, 4096, 1, 1))},
    ),
    "MultiHeadAttention": ("y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v)", HEADS),
}
WRONG_ON_CUDA = {
    "RMS norm as nodes",
    "ReduceMean",
    "CumSum",
    "SkipLayerNormalization, sum too large",
}


def model(body, feeds, is_half):
    """In ONNX's text, a float16 constant is written as its bits."""
    kind = "float16" if is_half else "float"
    for name, value in {"TWO": 2.0, "EPS": 2.0**-10}.items():
        body = body.replace(name, str(np.float16(value).view(np.uint16) if is_half else value))
    ports = ", ".join(f"{kind}{list(array.shape)} {name}" for name, array in feeds.items())
    header = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
    return onnx.parser.parse_model(
        f"{header} g ({ports}) => (y) {{ {body.replace('=T ', f'={kind} ')} }}"
    )


@pytest.mark.parametrize("name", GRAPHS)
def test_the_verdict_is_that_of_cuda(name, tmp_path):
    body, feeds = GRAPHS[name]
    wide, half = tmp_path / "wide.onnx", tmp_path / "half.onnx"
    inputs = {key: array.astype(np.float16).astype(np.float32) for key, array in feeds.items()}
    for path, kind in ((wide, onnx.TensorProto.FLOAT), (half, onnx.TensorProto.FLOAT16)):
        graph = model(body, feeds, path is half)
        graph.graph.output[0].type.tensor_type.elem_type = kind
        onnx.save(graph, path)
    report = check(Case(wide, kwargs=inputs), onnx=half, diagnose=False)
    assert report.ok == (name not in WRONG_ON_CUDA), report
    assert report.ok or "in simulated fp16" in str(report)
