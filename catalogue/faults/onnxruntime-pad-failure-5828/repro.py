"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 10,
   opset_import: ["" : 20]
>
main_graph (float[0,3,3,3] x0) => (float[0,3,4,5] pad) 
   <int64[8] val_0 =  {0,0,0,0,0,0,1,2}>
{
   pad = Pad <mode: string = "wrap"> (x0, val_0)
}
"""
feeds = {
    'x0': np.array([], 'float32').reshape((0, 3, 3, 3)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
