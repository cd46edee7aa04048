"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 10,
   opset_import: ["" : 20]
>
main_graph (float[3,5] x0) => (int64[1,5] argmax) {
   argmax = ArgMax <select_last_index: int = 0, keepdims: int = 1, axis: int = 0> (x0)
}
"""
feeds = {
    'x0': np.array([np.nan, -1.7658259, -4.3228045, -2.400456, -7.950587, 3.6116052, np.nan, -0.57349384, 3.1285105, -3.0336847, 5.106745, 1.1351377, np.nan, 5.7744465, -3.973022], 'float32').reshape((3, 5)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
expected = np.array([0, 1, 2, 2, 1], 'int64').reshape((1, 5))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=0, atol=0, strict=True)
