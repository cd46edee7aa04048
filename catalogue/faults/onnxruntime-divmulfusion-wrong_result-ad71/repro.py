"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 9,
   opset_import: ["" : 20]
>
main_graph (float[3,4] x0, float[3,4] x1) => (float[1,3,4] "4") 
   <float[1,1,1] w0 =  {1}>
{
   "/Div_output_0" = Div (w0, x0)
   "4" = Mul ("/Div_output_0", x1)
}
"""
feeds = {
    'x0': np.array([1.1, 1.1, 1.7, 1.9, 1.7, 1.4, 1.9, 1.4, 1.1, 2.7, 1.6, 1.2], 'float32').reshape((3, 4)),
    'x1': np.array([0.7, 0.8, -1.2, 0.3, 0.4, 0.4, 0.7, -0.6, 0.0, -2.2, 0.4, -0.9], 'float32').reshape((3, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
expected = np.array([0.6363636, 0.7272727, -0.7058823, 0.15789475, 0.2352941, 0.2857143, 0.36842105, -0.42857146, 0.0, -0.8148148, 0.25, -0.74999994], 'float32').reshape((1, 3, 4))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=0.01, atol=0.01, strict=True)
