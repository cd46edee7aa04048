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
main_graph (float16[2,0,3] x0) => (float16[2,0,3] cat) {
   cat = Identity (x0)
}
"""
feeds = {
    'x0': np.array([], 'float16').reshape((2, 0, 3)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['cat'], 'cpu', {}, 0)
actual = session.run(feeds)
expected = np.array([], 'float16').reshape((2, 0, 3))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=0.01, atol=0.01, strict=True)
