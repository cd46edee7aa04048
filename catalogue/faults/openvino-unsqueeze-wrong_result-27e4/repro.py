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
main_graph (int64 x0) => (int64 getitem_1) 
   <int64[2] clone =  {9223372036854775807,1}, bool[2] val_3 =  {1,1}, int64[2] clone_1 =  {1,9223372036854775807}, int64[1] val_0 =  {-1}, int64 val_1 =  {0}, int64[1] val_14 =  {1}, int64[1] val_15 =  {2}>
{
   unsqueeze = Unsqueeze (x0, val_0)
   val_2 = Less (unsqueeze, val_1)
   val_4 = Equal (val_2, val_3)
   val_5 = Mod <fmod: int = 0> (unsqueeze, clone)
   val_6 = Cast <to: int = 9> (val_5)
   val_7 = And (val_4, val_6)
   val_8 = Cast <to: int = 7> (val_7)
   val_9 = Div (unsqueeze, clone)
   floor_divide = Sub (val_9, val_8)
   remainder = Mod <fmod: int = 0> (floor_divide, clone_1)
   val_17 = Slice (remainder, val_14, val_15, val_0)
   getitem_1 = Squeeze (val_17, val_0)
}
"""
feeds = {
    'x0': np.array([9223372036854775806], 'int64').reshape(()),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_openvino.py"))["load"]
session = load(path, ['getitem_1'], 'cpu', {'precision': 'f32'}, 0)
actual = session.run(feeds)
expected = np.array([9223372036854775806], 'int64').reshape(())  # from PyTorch
np.testing.assert_array_equal(actual[0], expected, strict=True)
