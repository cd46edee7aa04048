"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 10,
   opset_import: ["" : 20]
>
main_graph (int32[1,1,1] x0, int32[1,1] x1) => (int32[1,1,1] pow_1) {
   pow_1 = Pow (x0, x1)
}
"""
feeds = {
    'x0': np.array([16], 'int32').reshape((1, 1, 1)),
    'x1': np.array([9], 'int32').reshape((1, 1)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
expected = np.array([0], 'int32').reshape((1, 1, 1))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=0, atol=0, strict=True)
