"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 10,
   opset_import: ["" : 20]
>
main_graph (float x0) => (int64[u0,0] nonzero) {
   val_0 = NonZero (x0)
   nonzero = Transpose <perm: ints = [1, 0]> (val_0)
}
"""
feeds = {
    'x0': np.array([0.0], 'float32').reshape(()),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
expected = np.array([], 'int64').reshape((0, 0))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=0.01, atol=0.01, strict=True)
