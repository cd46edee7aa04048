"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 10,
   opset_import: ["" : 20]
>
main_graph (float[0,5] x0) => (float[5] sqrt) 
   <float val_8 =  {0}, float val_12 =  {-1}, int64[1] val_0 =  {0}>
{
   val_1 = ReduceMean <noop_with_empty_axes: int = 0, keepdims: int = 1> (x0, val_0)
   val_2 = Sub (x0, val_1)
   val_3 = Mul (val_2, val_2)
   val_4 = ReduceMean <noop_with_empty_axes: int = 0, keepdims: int = 0> (val_3, val_0)
   val_9 = Mul (val_4, val_8)
   var = Div (val_9, val_12)
   sqrt = Sqrt (var)
}
"""
feeds = {
    'x0': np.array([], 'float32').reshape((0, 5)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
expected = np.array([np.nan, np.nan, np.nan, np.nan, np.nan], 'float32').reshape((5,))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=1e-05, atol=0, strict=True)
