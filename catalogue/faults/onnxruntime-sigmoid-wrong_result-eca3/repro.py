"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 9,
   opset_import: ["" : 20]
>
main_graph (float x0) => (float "1") {
   "1" = Sigmoid (x0)
}
"""
feeds = {
    'x0': np.array([-8.5], 'float32').reshape(()),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
expected = np.array([0.00020342697], 'float32').reshape(())  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=1e-05, atol=1.2e-09, strict=True)
