"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 10,
   opset_import: ["" : 20]
>
main_graph (float[0,65540,65540] x0) => (float[0,32770,65540] glu) {
   first, second = Split <num_outputs: int = 2, axis: int = 1> (x0)
   tmp = Sigmoid (second)
   glu = Mul (first, tmp)
}
"""
feeds = {
    'x0': np.array([], 'float32').reshape((0, 65540, 65540)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
