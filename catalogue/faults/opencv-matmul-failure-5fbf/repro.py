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
main_graph (float[5,4] x0) => (float[5,2] view) 
   <float[4,0] w0 =  {}, float[0,2] w1 =  {}>
{
   mm = MatMul (x0, w0)
   view = MatMul (mm, w1)
}
"""
feeds = {
    'x0': np.array([-1.0408012, 0.91660416, -1.3041904, -1.1096784, 0.029916182, -0.049838036, 1.0650779, 0.8860367, -0.81098616, 0.6736502, -1.1233027, -0.09189392, 0.14047647, 1.1191015, 0.31523156, 1.7527765, -0.7395676, -1.242452, -0.17524606, 0.69896096], 'float32').reshape((5, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['view'], 'cpu', {}, 0)
actual = session.run(feeds)
