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
main_graph (float[3,0] x0) => (float[2,9,0] repeat) 
   <int64[3] val_0 =  {1,1,1}, int64[3] val_2 =  {2,3,2}>
{
   val_1 = Expand (x0, val_0)
   repeat = Tile (val_1, val_2)
}
"""
feeds = {
    'x0': np.array([], 'float32').reshape((3, 0)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_openvino.py"))["load"]
session = load(path, ['repeat'], 'cpu', {'precision': 'f32'}, 0)
