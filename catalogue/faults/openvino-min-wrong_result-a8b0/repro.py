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
main_graph (float16[3,4] x0) => (float16[1,3,4] "4") 
   <float16[1,1,1] w0 =  {16384}, float16 w1 =  {16384}>
{
   "/Max_output_0" = Max (x0, w0)
   "4" = Min ("/Max_output_0", w1)
}
"""
feeds = {
    'x0': np.array([-3.1, -3.7, -2.1, -0.4, 2.9, -1.3, -6.5, 2.2, -2.6, -5.1, 4.4, -1.9], 'float16').reshape((3, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_openvino.py"))["load"]
session = load(path, ['4'], 'cpu', {'precision': 'f32'}, 0)
actual = session.run(feeds)
expected = np.array([2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0], 'float16').reshape((1, 3, 4))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=0.01, atol=0.01, strict=True)
