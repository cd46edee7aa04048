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
main_graph (float[2,2,3] x0) => (int64[2,2,1] getitem_1) 
   <int64[1] val_3 =  {1}, int64[1] val_4 =  {0}, int64[1] val_5 =  {2}>
{
   max_pool1d_with_indices__0, val_0 = MaxPool <storage_order: int = 0, dilations: ints = [1], ceil_mode: int = 0, pads: ints = [1, 1], auto_pad: string = "NOTSET", strides: ints = [3], kernel_shape: ints = [3]> (x0)
   val_1, val_2 = MaxPool <storage_order: int = 0, dilations: ints = [1], ceil_mode: int = 0, auto_pad: string = "NOTSET", strides: ints = [1], kernel_shape: ints = [1]> (x0)
   val_6 = Slice (val_2, val_4, val_3, val_5)
   getitem_1 = Sub (val_0, val_6)
}
"""
feeds = {
    'x0': np.array([-8.5, -1.8, -4.3, -2.4, -8.0, 3.6, -8.1, -0.6, 3.1, -3.0, 5.1, 1.1], 'float32').reshape((2, 2, 3)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['getitem_1'], 'cpu', {}, 0)
actual = session.run(feeds)
