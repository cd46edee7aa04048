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
main_graph (int32[3,4] x0) => (int32[3,4] clamp) 
   <int32 x0_min =  {0}, int32 x0_max =  {-1}>
{
   clamp = Clip (x0, x0_min, x0_max)
}
"""
feeds = {
    'x0': np.array([0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], 'int32').reshape((3, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['clamp'], 'cpu', {}, 0)
