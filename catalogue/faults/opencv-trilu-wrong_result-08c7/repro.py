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
main_graph (float[5,3] x0) => (float[5,3] tril) 
   <int64 val_0 =  {-2}>
{
   tril = Trilu <upper: int = 0> (x0, val_0)
}
"""
feeds = {
    'x0': np.array([-0.11165935, -1.1456097, 1.4103161, 1.3653955, 1.120572, -0.9622362, -0.33910957, 0.7329881, 1.519886, 0.23226401, 0.021485142, -0.712787, 0.38973132, -0.67269564, -0.70516187], 'float32').reshape((5, 3)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['tril'], 'cpu', {}, 0)
actual = session.run(feeds)
expected = np.array([0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -0.33910957, 0.0, 0.0, 0.23226401, 0.021485142, 0.0, 0.38973132, -0.67269564, -0.70516187], 'float32').reshape((5, 3))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=1e-05, atol=7.5e-06, strict=True)
