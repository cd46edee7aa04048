"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 10,
   opset_import: ["" : 20]
>
main_graph (float[5] x0, uint8[2,0] x1) => (float[2,0] gather) {
   val_0 = Cast <to: int = 7> (x1)
   gather = GatherElements <axis: int = 0> (x0, val_0)
}
"""
feeds = {
    'x0': np.array([-8.5, -1.8, -4.3, -2.4, -8.0], 'float32').reshape((5,)),
    'x1': np.array([], 'uint8').reshape((2, 0)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
