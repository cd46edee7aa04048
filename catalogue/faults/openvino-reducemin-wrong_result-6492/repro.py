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
main_graph (float[3,2,1,2] x0) => (float[3,1] "2") {
   "/Constant_output_0" = Constant <value: tensor = int64[2] {1,3}> ()
   "2" = ReduceMin <keepdims: int = 0> (x0, "/Constant_output_0")
}
"""
feeds = {
    'x0': np.array([-8.5, -1.8, -4.3, -2.4, np.inf, 3.6, np.inf, -0.6, np.inf, np.inf, np.inf, np.inf], 'float32').reshape((3, 2, 1, 2)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_openvino.py"))["load"]
session = load(path, ['2'], 'cpu', {'precision': 'f32'}, 0)
actual = session.run(feeds)
expected = np.array([-8.5, -0.6, np.inf], 'float32').reshape((3, 1))  # from PyTorch
np.testing.assert_allclose(actual[0][2, 0], expected[2, 0], rtol=1e-05, atol=5.4e-05, strict=True)
