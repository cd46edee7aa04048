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
main_graph (float16[3,4] x0) => (float16[3,4] remainder) 
   <float16 scalar_tensor_default =  {49664}>
{
   val_1 = Div (x0, scalar_tensor_default)
   val_2 = Floor (val_1)
   val_3 = Mul (val_2, scalar_tensor_default)
   remainder = Sub (x0, val_3)
}
"""
feeds = {
    'x0': np.array([0.0, 0.0, 0.0, 0.0, -3.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], 'float16').reshape((3, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_openvino.py"))["load"]
session = load(path, ['remainder'], 'cpu', {'precision': 'f32'}, 0)
actual = session.run(feeds)
expected = np.array([0.0, 0.0, 0.0, 0.0, -0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], 'float16').reshape((3, 4))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=0.01, atol=0, strict=True)
