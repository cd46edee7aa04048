"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 10,
   opset_import: ["" : 20]
>
main_graph (float16[n0] x0) => (float16[n0] roll) 
   <int64[1] val_0 =  {0}, int64[1] val_2 =  {6}>
{
   val_1 = Shape <end: int = 1, start: int = 0> (x0)
   val_3 = Mod <fmod: int = 0> (val_2, val_1)
   val_5 = Slice (x0, val_0, val_3, val_0)
   val_6 = Slice (x0, val_3, val_1, val_0)
   roll = Concat <axis: int = 0> (val_6, val_5)
}
"""
feeds = {
    'x0': np.array([], 'float16').reshape((0,)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
