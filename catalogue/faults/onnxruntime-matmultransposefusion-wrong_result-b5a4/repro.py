"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 9,
   opset_import: ["" : 20]
>
main_graph (float[4,4] x0) => (float[4] "3") 
   <float[4] w0 =  {-0.5,1.3,0.2,-1.2}>
{
   "/Transpose_output_0" = Transpose <perm: ints = [1, 0]> (x0)
   "3" = MatMul ("/Transpose_output_0", w0)
}
"""
feeds = {
    'x0': np.array([0.5563903, 0.07396113, -0.015481217, -0.5083005, 0.95097446, 0.30803108, 0.7832068, 0.19625741, -0.83049405, -0.20032147, 0.99310917, 0.13188668, -1.3421185, -0.45236278, -0.94287634, -1.4692761], 'float32').reshape((4, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
expected = np.array([2.402515, 0.86623085, 2.3559828, 2.2987936], 'float32').reshape((4,))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=1e-05, atol=2.5e-05, strict=True)
