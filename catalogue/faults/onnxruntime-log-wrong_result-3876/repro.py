"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 10,
   opset_import: ["" : 20]
>
main_graph (float[20] x0) => (float[20] log_sigmoid) {
   tmp = Sigmoid (x0)
   log_sigmoid = Log (tmp)
}
"""
feeds = {
    'x0': np.array([-8.5, -1.8, -4.3, -2.4, -8.0, 3.6, -8.1, -0.6, 3.1, -3.0, 5.1, 1.1, 4.9, 5.8, -4.0, 3.3, -3.9, 2.8, -4.7, 4.2], 'float32').reshape((20,)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
expected = np.array([-8.500203, -1.9529775, -4.3134775, -2.4868362, -8.000336, -0.026957095, -8.100304, -1.037488, -0.04406397, -3.0485873, -0.006078237, -0.28733534, -0.0074189934, -0.0030229804, -4.01815, -0.036219258, -3.92004, -0.05903283, -4.709054, -0.014884258], 'float32').reshape((20,))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=1e-05, atol=4.5e-05, strict=True)
