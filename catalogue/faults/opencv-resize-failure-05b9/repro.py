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
main_graph (float[3,4,2] x0) => (float[3,4,4] "5") {
   "/Constant_output_0" = Constant <value: tensor = float[3] {1,1,2}> ()
   "5" = Resize <coordinate_transformation_mode: string = "asymmetric", cubic_coeff_a: float = -0.75, mode: string = "nearest", nearest_mode: string = "floor"> (x0, "", "/Constant_output_0")
}
"""
feeds = {
    'x0': np.array([-1.1258398, -1.1523602, -0.25057858, -0.4338788, 0.84871036, 0.69200915, -0.31601277, -2.1152194, 0.4680964, -0.15771244, 1.4436601, 0.2660494, 0.16645534, 0.87438184, -0.14347385, -0.11160933, 0.9318266, 1.2590092, 2.0049806, 0.053736903, 0.61805665, -0.41280222, -0.8410648, -2.316042], 'float32').reshape((3, 4, 2)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['5'], 'cpu', {}, 0)
actual = session.run(feeds)
