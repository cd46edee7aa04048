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
main_graph (float[3,0] x0) => (float[0,6,0] tile) 
   <int64[3] val_2 =  {1,3,0}, int64[3] val_4 =  {0,2,3}>
{
   val_3 = Reshape <allowzero: int = 1> (x0, val_2)
   tile = Tile (val_3, val_4)
}
"""
feeds = {
    'x0': np.array([], 'float32').reshape((3, 0)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['tile'], 'cpu', {}, 0)
actual = session.run(feeds)
