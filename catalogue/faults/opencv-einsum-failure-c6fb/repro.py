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
main_graph (float[2,3] x0, float[4,4] x1) => (float[2,3,4,4] einsum) {
   einsum = Einsum <equation: string = "ij,Ab->ijAb"> (x0, x1)
}
"""
feeds = {
    'x0': np.array([-0.6, 3.1, -3.0, 5.1, 1.1, 4.9], 'float32').reshape((2, 3)),
    'x1': np.array([-1.1892017, 1.3932348, 2.105898, -0.35456732, 0.37098965, 1.0956831, 2.1414225, 0.13168705, -0.638783, 1.3384252, -1.1907936, -0.76009405, 1.1422105, 0.9311668, 0.026217163, -0.10505484], 'float32').reshape((4, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['einsum'], 'cpu', {}, 0)
actual = session.run(feeds)
