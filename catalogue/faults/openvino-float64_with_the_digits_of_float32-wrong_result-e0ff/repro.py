"""Fails in its last line while the fault is there."""

import os
import runpy
import tempfile

import numpy as np
import onnx

text = """
<
   ir_version: 9,
   opset_import: ["" : 20]
>
main_graph (double[3,4] x0) => (double[3,4] "1") {
   "1" = Relu (x0)
}
"""
feeds = {
    'x0': np.array([-0.3, 0.4, -1.1, -0.7, -3.6, 0.6, -2.9, -2.3, 1.0, -0.3, 0.6, -1.2], 'float64').reshape((3, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_openvino.py"))["load"]
session = load(path, ['1'], 'cpu', {'precision': 'f32'}, 0)
actual = session.run(feeds)
expected = np.array([0.0, 0.4, 0.0, 0.0, 0.0, 0.6, 0.0, 0.0, 1.0, 0.0, 0.6, 0.0], 'float64').reshape((3, 4))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=1e-10, atol=1.7e-09, strict=True)
