"""Shows the zoo's faults of OpenVINO, OpenCV and onnxruntime-web through their own APIs alone.

usage: NODE_PATH=~/.onnx-parity/node_modules python suites/reproduce_runtimes.py

Each line has what the runtime gives for a small graph, and then what onnx.reference gives.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.reference

_NODE = """
const ort = require("onnxruntime-web");
const [path, values, shape] = JSON.parse(require("fs").readFileSync(0));
ort.InferenceSession.create(path)
  .then((session) => session.run({ x: new ort.Tensor("float32", values, shape) }))
  .then(({ y }) => console.log(JSON.stringify([...y.data])))
  .catch((error) => console.log(JSON.stringify(error.message)));
"""


def openvino(path, *inputs, **settings):
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import openvino

    model = openvino.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32", **settings})
    return [model(x)[0] for x in inputs][-1]


def on_one_thread(path, *inputs):
    return openvino(path, *inputs, INFERENCE_NUM_THREADS=1)


def opencv(path, *inputs):
    import cv2

    net = cv2.dnn.readNetFromONNX(path)
    for x in inputs:
        net.setInput(cv2.Mat(x, wrap_channels=False))
        result = net.forward()
    return result


def web(path, x):
    given = json.dumps([path, x.astype(float).ravel().tolist(), x.shape])
    done = subprocess.run(
        ["node", "-e", _NODE], input=given, capture_output=True, text=True, check=True
    )
    return np.array(json.loads(done.stdout))


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


NEARLY_CONSTANT = (0.7 + 1e-6 * floats(1, 1, 512)).astype(np.float32)
FAULTS = [
    (openvino, "(double[2] x) => (double[2] y) { y = Mul(x, x) }", floats(2, dtype=float)),
    (openvino, "(int64[1] x) => (int64[1] y) { y = Add(x, x) }", np.array([2**40])),
    (
        openvino,
        "(float[2, 4, 1] x) => (float[2, 3, 2] y) <int64 a = {1}> "
        "{ y = DFT <onesided = 1> (x, , a) }",
        floats(2, 4, 1),
    ),
    (
        on_one_thread,
        "(float[n, 1, 1] x) => (float[2, 1] y) "
        "<float[1, 4, 1] w = {1, 1, 1, 1}, int64[2] s = {2, 1}> "
        "{ all = LSTM <hidden_size = 1> (x, w, w) y = Reshape(all, s) }",
        floats(2, 1, 1),
        floats(3, 1, 1),
    ),
    (opencv, "(double[2] x) => (double[2] y) { y = Tanh(x) }", floats(2, dtype=float)),
    (opencv, "(int32[1] x) => (uint8[1] y) { y = Cast <to = 2> (x) }", np.array([-24], np.int32)),
    (opencv, "(float[2] x) => (bfloat16[2] y) { y = Cast <to = 16> (x) }", floats(2)),
    (
        opencv,
        "(float16[1, 2] x) => (float16[1, 2] y) <float16[2] s = {15360, 15360}> "
        "{ y = LayerNormalization(x, s) }",
        floats(1, 2, dtype=np.float16),
    ),
    (
        opencv,
        "(float[2, 1] x) => (float[2, 1] y) <float[1] a = {1}, float[1] b = {0}> "
        "{ y, m, v = BatchNormalization <training_mode = 1> (x, a, b, b, a) }",
        floats(2, 1),
    ),
    (
        opencv,
        "(float[n, 2] x) => (float[2] y) <int64[1] a = {0}> "
        "{ y = ReduceSum <keepdims = 0> (x, a) }",
        floats(0, 2),
    ),
    (
        web,
        "(bfloat16[2] x) => (float[2] y) { y = Cast <to = 1> (x) }",
        floats(2, dtype=ml_dtypes.bfloat16),
    ),
    (
        web,
        "(float[1, 1, 512] x) => (float[1, 1, 512] y) <float[1] a = {1}, float[1] b = {0}> "
        "{ y = InstanceNormalization(x, a, b) }",
        NEARLY_CONSTANT,
    ),
]


def reference(path, *inputs):
    return onnx.reference.ReferenceEvaluator(path).run(None, {"x": inputs[-1]})[0]


def described(run, path, inputs):
    try:
        array = run(path, *inputs)
    except Exception as error:
        return " ".join(str(error).split())[-160:]
    return f"{array.dtype}{list(array.shape)} {array.ravel()[:2].tolist()}"


def main():
    for run, graph, *inputs in FAULTS:
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> g {graph}')
        print(f"{run.__name__}, {model.graph.node[-1].op_type}:")
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, path := str(Path(folder, "model.onnx")))
            print(*(f"  {described(way, path, inputs)}" for way in (run, reference)), sep="\n")


if __name__ == "__main__":
    main()
