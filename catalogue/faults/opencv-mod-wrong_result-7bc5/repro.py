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
main_graph (int64[3,4] x0, int64[3,4] x1) => (int64[3,4] fmod) {
   fmod = Mod <fmod: int = 1> (x0, x1)
}
"""
feeds = {
    'x0': np.array([36028797018963965, 36028797018963962, 36028797018963965, 36028797018963967, 36028797018963974, 36028797018963976, 36028797018963973, 36028797018963971, 36028797018963962, 36028797018963965, 36028797018963967, 36028797018963962], 'int64').reshape((3, 4)),
    'x1': np.array([2, 2, 1, 5, 2, 4, 1, 12, 5, 1, 5, 2], 'int64').reshape((3, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['fmod'], 'cpu', {}, 0)
actual = session.run(feeds)
expected = np.array([1, 0, 0, 2, 0, 0, 0, 11, 2, 0, 2, 0], 'int64').reshape((3, 4))  # from PyTorch
np.testing.assert_array_equal(actual[0], expected, strict=True)
