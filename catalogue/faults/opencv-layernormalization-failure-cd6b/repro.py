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
main_graph (float16[2,3,4] x0) => (float16[2,3,4] "3") 
   <float16[4] w0 =  {48845,14541,11878,46694}, float16[4] w1 =  {47718,13926,14746,46694}>
{
   "3" = LayerNormalization <axis: int = -1, epsilon: float = 0.5> (x0, w0, w1)
}
"""
feeds = {
    'x0': np.array([-0.9414, 1.264, -0.1837, 0.1505, 0.1075, -0.278, -2.602, 0.6245, -0.7114, 0.435, 1.62, 0.2988, -0.812, 0.4543, 1.833, -1.337, 2.17, -1.174, -0.3916, 1.434, 2.256, -0.6963, -1.276, -1.458], 'float16').reshape((2, 3, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['3'], 'cpu', {}, 0)
actual = session.run(feeds)
