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
main_graph (float min_1__0) => (int64 getitem_1) {
   getitem_1 = Constant <value_int: int = 0> ()
}
"""
feeds = {
    'min_1__0': np.array([-8.5], 'float32').reshape(()),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['getitem_1'], 'cpu', {}, 0)
actual = session.run(feeds)
expected = np.array([0], 'int64').reshape(())  # from PyTorch
np.testing.assert_array_equal(actual[0], expected, strict=True)
