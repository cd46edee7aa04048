"""Small models, and onnxruntime's ways to lower their files."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn

from harness import Case, export


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.norm = nn.Embedding(60, 32), nn.LayerNorm(32, eps=1e-12)
        self.query, self.key, self.value = (nn.Linear(32, 32) for _ in range(3))
        self.mlp = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))
        self.scale = 32**-0.5
        nn.init.normal_(self.norm.weight, 1, 0.1)

    def forward(self, ids):
        x = self.norm(self.words(ids))
        scores = self.query(x) @ self.key(x).transpose(1, 2) * self.scale
        x = x + scores.softmax(-1) @ self.value(x)
        return x + self.mlp(x)


class Pictures(nn.Module):
    def __init__(self):
        super().__init__()
        norm = nn.BatchNorm2d(16)
        norm.running_var.uniform_(0.2, 0.6)
        norm.running_mean.normal_(0, 0.1)
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), norm, nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU6())
        self.gate, self.head = nn.Conv2d(32, 32, 1), nn.Linear(32, 20)
        self.scale = 0.1

    def forward(self, image):
        x = self.stem(image)
        x = torch.cat([x + self.block(x), nn.functional.leaky_relu(x - 1, self.scale)], 1)
        x = x * self.gate(x).sigmoid()
        return self.head(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.scale = nn.LSTM(16, 24, bidirectional=True), 0.7

    def forward(self, x):
        return self.lstm(x * self.scale)[0]


def case_of(kind):
    torch.manual_seed(0)
    model, example, axes = {
        "encoder": (Encoder, torch.randint(60, (2, 12)), {0: "batch", 1: "time"}),
        "pictures": (Pictures, torch.randn(2, 3, 12, 12), {0: "batch"}),
        "recurrent": (Recurrent, torch.randn(7, 2, 16), {0: "time"}),
    }[kind]
    return Case(model().eval(), (example,), dynamic_shapes=(axes,))


def half(path, case, **options):
    onnx.save(convert_float_to_float16(onnx.load(path), **options), path)


def dynamic(path, case, **options):
    quantization.quantize_dynamic(path, path, **{"weight_type": QuantType.QUInt8} | options)


def static(path, case, **options):
    (x,), name = case.args, onnx.load(path).graph.input[0].name
    others = (torch.randn_like(x) if x.is_floating_point() else x.roll(n) // n for n in range(1, 8))
    feeds = ({name: one.numpy()} for one in (x, *others))
    types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantization.quantize_static(path, path, reader, **types | options)


def blocks(path, case, config=None, **options):
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits

    options |= {"algo_config": getattr(nbits, config)(block_size=16)} if config else {}
    quantizer = nbits.MatMulNBitsQuantizer(onnx.load(path), block_size=16, **options)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def code_book(path, case, kind):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(onnx.load(path), kind, 16)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def optimised(path, case):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])


def in_functions(path, case):
    model = onnx.load(path)
    for kind in ("QuantizeLinear", "DequantizeLinear"):
        ports = ["x", "scale", "zero"], ["y"]
        body = [onnx.helper.make_node(kind, *ports)]
        function = onnx.helper.make_function("own", kind[:2], *ports, body, model.opset_import[:1])
        model.functions.append(function)
        for node in (node for node in model.graph.node if node.op_type == kind):
            node.op_type, node.domain = kind[:2], "own"
            del node.attribute[:]
    model.opset_import.add(domain="own", version=1)
    onnx.save(model, path)


SEVEN_BITS = {"weight_type": QuantType.QInt8, "reduce_range": True, "per_channel": True}
SIXTEEN_BITS = {"activation_type": QuantType.QUInt16, "weight_type": QuantType.QInt16}
QOPERATOR = partial(static, quant_format=QuantFormat.QOperator)
FORMS = {
    "half": [partial(half, keep_io_types=True)],
    "half ports": [half],
    "half, cut off": [partial(half, min_positive_val=1e-7, max_finite_val=1e4)],
    "dynamic": [dynamic],
    "dynamic by channel": [partial(dynamic, op_types_to_quantize=["MatMul", "LSTM"], **SEVEN_BITS)],
    "dynamic on both sides": [partial(dynamic, extra_options={"MatMulConstBOnly": False})],
    "dynamic, fused": [dynamic, optimised],
    "QDQ": [static],
    "QDQ by channel": [partial(static, **SEVEN_BITS)],
    "QDQ of 16 bits": [partial(static, **SIXTEEN_BITS)],
    "QDQ with weight pairs": [partial(static, extra_options={"AddQDQPairToWeight": True})],
    "QDQ by percentile": [
        partial(static, calibrate_method=quantization.CalibrationMethod.Percentile)
    ],
    "QDQ in functions": [static, in_functions],
    "QDQ, fused": [static, optimised],
    "QOperator": [QOPERATOR],
    "QOperator by channel": [partial(QOPERATOR, **SEVEN_BITS)],
    "int4": [blocks],
    "int4, symmetric": [partial(blocks, is_symmetric=True)],
    "int4 with int8 products": [partial(blocks, accuracy_level=4)],
    "int4 as QDQ": [partial(blocks, quant_format=QuantFormat.QDQ)],
    "int4 by HQQ": [partial(blocks, config="HQQWeightOnlyQuantConfig")],
    "int4 table": [partial(blocks, op_types_to_quantize=("MatMul", "Gather"))],
    "int4 and half": [blocks, partial(half, keep_io_types=True)],
    "int8 in blocks": [partial(blocks, bits=8)],
    "FP4": [partial(code_book, kind=0)],
    "NF4": [partial(code_book, kind=1)],
}


def lowered(case, folder, form, model=None, name="model"):
    """The file of `model`, or else of the case's own."""
    source = Case(model or case.model, case.args, dynamic_shapes=case.dynamic_shapes)
    path = export(source, folder / f"{name}.onnx", "torchscript", opset=20).path
    for step in FORMS[form]:
        step(path, case)
    return path


def change(path, suffix, how):
    """The first stored tensor whose name ends so."""
    model = onnx.load(path)
    tensor = next(t for t in model.graph.initializer if t.name.endswith(suffix))
    array = onnx.numpy_helper.to_array(tensor).copy()
    changed = np.asarray(how(array), array.dtype, order="C")
    tensor.CopyFrom(onnx.numpy_helper.from_array(changed, tensor.name))
    onnx.save(model, path)
    return path
