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
main_graph (double x0) => (double "3") {
   "/Constant_output_0" = Constant <value: tensor = double {0}> ()
   "/Constant_1_output_0" = Constant <value: tensor = double {6}> ()
   "3" = Clip (x0, "/Constant_output_0", "/Constant_1_output_0")
}
"""
feeds = {
    'x0': np.array([5.8], 'float64').reshape(()),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['3'], 'cpu', {}, 0)
actual = session.run(feeds)
expected = np.array([5.8], 'float64').reshape(())  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=1e-10, atol=1.2e-08, strict=True)
