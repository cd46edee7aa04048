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
main_graph (double[4,3] x0, double[4,3] x1, double[4,1] x2) => (double "16") {
   "/Constant_output_0" = Constant <value: tensor = double {1e-06}> ()
   "/Clip_output_0" = Clip (x2, "/Constant_output_0", "")
   "/Log_output_0" = Log ("/Clip_output_0")
   "/Sub_output_0" = Sub (x0, x1)
   "/Constant_1_output_0" = Constant <value: tensor = double {2}> ()
   "/Pow_output_0" = Pow ("/Sub_output_0", "/Constant_1_output_0")
   "/Div_output_0" = Div ("/Pow_output_0", "/Clip_output_0")
   "/Add_output_0" = Add ("/Log_output_0", "/Div_output_0")
   "/Constant_2_output_0" = Constant <value: tensor = double {0.5}> ()
   "/Mul_output_0" = Mul ("/Add_output_0", "/Constant_2_output_0")
   "16" = ReduceSum <keepdims: int = 0> ("/Mul_output_0")
}
"""
feeds = {
    'x0': np.array([7.6, 4.4, -7.5, -5.4, 5.9, -0.4, -2.0, 2.3, 3.2, 7.5, -3.0, -0.9], 'float64').reshape((4, 3)),
    'x1': np.array([-2.8, 1.0, -6.4, 6.2, -2.0, -8.3, 3.1, -8.3, 7.1, 8.4, -3.7, -1.2], 'float64').reshape((4, 3)),
    'x2': np.array([4.9, 3.2, 3.1, 5.9], 'float64').reshape((4, 1)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['16'], 'cpu', {}, 0)
actual = session.run(feeds)
expected = np.array([86.24479598645988], 'float64').reshape(())  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=1e-10, atol=1.7e-07, strict=True)
