"""Fails in its last line while the fault is there."""

import os
import runpy
import tempfile

import numpy as np
import onnx

text = """
<
   ir_version: 10,
   opset_import: ["" : 20]
>
main_graph (float[2,4,4] x0) => (float[2,4,4] sigmoid, float[2,4,4] mul) {
   sigmoid = Sigmoid (x0)
   mul = Mul (x0, sigmoid)
}
"""
feeds = {
    'x0': np.array([0.23953149, -1.2269324, 0.24348272, -1.3398458, -0.1751431, -1.2073753, 1.8594465, 1.9382252, 1.1010402, -0.43743947, -0.84942067, -0.67006356, -1.0164428, -0.04512974, 1.5507876, -0.09365968, 1.2719454, 0.536832, -1.0043563, 0.7194935, -1.5036144, -0.6061722, -1.8133502, -0.87720084, -0.46346578, 0.91779095, -0.20071124, 0.32534528, -2.3705676, 0.122112855, 0.7441587, -0.22698592], 'float32').reshape((2, 4, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['sigmoid', 'mul'], 'cpu', {}, 0)
actual = session.run(feeds)
expected = np.array([0.5595982, 0.2267188, 0.56057173, 0.20753542, 0.4563258, 0.2301658, 0.8652324, 0.874157, 0.75045496, 0.39235127, 0.2995544, 0.33848262, 0.26572087, 0.4887195, 0.82502747, 0.47660217, 0.7810756, 0.63107514, 0.26808578, 0.6724955, 0.18188706, 0.35293287, 0.14023371, 0.29375815, 0.38616395, 0.7145918, 0.44998994, 0.58062637, 0.08544478, 0.53049034, 0.67790455, 0.4434959], 'float32').reshape((2, 4, 4))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=0.01, atol=0.01, strict=True)
