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
main_graph (int64[10,5] x0) => (int64[10,5] pow_1) 
   <int64 w0 =  {9}>
{
   pow_1 = Pow (x0, w0)
}
"""
feeds = {
    'x0': np.array([5, 1, 6, 5, 6, 4, 2, 5, 5, 9, 3, 1, 4, 2, 3, 2, 6, 8, 2, 2, 8, 2, 0, 4, 9, 2, 1, 9, 2, 2, 9, 4, 4, 7, 2, 5, 8, 6, 6, 7, 1, 5, 2, 1, 7, 4, 3, 0, 7, 6], 'int64').reshape((10, 5)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['pow_1'], 'cpu', {}, 0)
actual = session.run(feeds)
expected = np.array([1953125, 1, 10077696, 1953125, 10077696, 262144, 512, 1953125, 1953125, 387420489, 19683, 1, 262144, 512, 19683, 512, 10077696, 134217728, 512, 512, 134217728, 512, 0, 262144, 387420489, 512, 1, 387420489, 512, 512, 387420489, 262144, 262144, 40353607, 512, 1953125, 134217728, 10077696, 10077696, 40353607, 1, 1953125, 512, 1, 40353607, 262144, 19683, 0, 40353607, 10077696], 'int64').reshape((10, 5))  # from PyTorch
np.testing.assert_array_equal(actual[0], expected, strict=True)
