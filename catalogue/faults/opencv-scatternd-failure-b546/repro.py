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
main_graph (float16[1,2,2] x0, int64[1,2,2] x1) => (float16[1,2,6] squeeze) 
   <int64[1,2,1,1] mul =  {0,6}, int64[1] val_15 =  {-1}, int64[4] val_41 =  {1,2,6,1}>
{
   unsqueeze = Unsqueeze (x0, val_15)
   unsqueeze_1 = Unsqueeze (x1, val_15)
   add = Add (unsqueeze_1, mul)
   view_1 = Reshape <allowzero: int = 1> (add, val_15)
   new_zeros = ConstantOfShape <value: tensor = float16[1] {0}> (val_41)
   view_2 = Reshape <allowzero: int = 1> (new_zeros, val_15)
   view_3 = Reshape <allowzero: int = 1> (unsqueeze, val_15)
   val_30 = Unsqueeze (view_1, val_15)
   val_35 = ScatterND (view_2, val_30, view_3)
   view_4 = Reshape <allowzero: int = 1> (val_35, val_41)
   squeeze = Squeeze (view_4, val_15)
}
"""
feeds = {
    'x0': np.array([6.2, 8.2, 2.6, 3.7], 'float16').reshape((1, 2, 2)),
    'x1': np.array([0, 2, 1, 3], 'int64').reshape((1, 2, 2)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['squeeze'], 'cpu', {}, 0)
actual = session.run(feeds)
