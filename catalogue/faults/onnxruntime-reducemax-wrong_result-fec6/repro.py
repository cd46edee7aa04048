"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 10,
   opset_import: ["" : 20]
>
main_graph (float[3,5] x0) => (float amax) 
   <int64[2] val_0 =  {0,1}>
{
   amax = ReduceMax <keepdims: int = 0> (x0, val_0)
}
"""
feeds = {
    'x0': np.array([-np.inf, -1.7658259, -4.3228045, -2.400456, -7.950587, 3.6116052, np.nan, -0.57349384, 3.1285105, -3.0336847, 5.106745, 1.1351377, np.nan, 5.7744465, -3.973022], 'float32').reshape((3, 5)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
expected = np.array([np.nan], 'float32').reshape(())  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=1e-05, atol=0, strict=True)
