"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 10,
   opset_import: ["" : 20]
>
main_graph (float[4,4] x0) => (float[4,4] scatter_reduce) 
   <int64[1,4] w0 =  {3,2,1,0}, int64[2] val_0 =  {4,4}>
{
   val_1 = ConstantOfShape <value: tensor = float[1] {-3.4028235e+38}> (val_0)
   val_2 = ScatterElements <reduction: string = "min", axis: int = 0> (x0, w0, val_1)
   scatter_reduce = ScatterElements <reduction: string = "max", axis: int = 0> (val_2, w0, x0)
}
"""
feeds = {
    'x0': np.array([-1.1258398, -1.1523602, -0.25057858, -0.4338788, 0.84871036, 0.69200915, -0.31601277, -2.1152194, 0.32227492, -1.2633348, 0.3499832, 0.30813393, 0.11984151, 1.2376579, 1.1167772, -0.24727815], 'float32').reshape((4, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
