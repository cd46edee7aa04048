"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 10,
   opset_import: ["" : 20]
>
main_graph (int64[3,4] x0) => (int64[3] diagonal) 
   <int64[2] val_9 =  {3,4}, int64[1] val_23 =  {3}, int64[1] val_15 =  {0}>
{
   val_10 = ConstantOfShape (val_9)
   val_11 = EyeLike <k: int = 0> (val_10)
   val_12 = Cast <to: int = 7> (val_11)
   val_14 = Mul (x0, val_12)
   val_16 = ReduceSum <noop_with_empty_axes: int = 0, keepdims: int = 0> (val_14, val_15)
   diagonal = Slice (val_16, val_15, val_23, val_15)
}
"""
feeds = {
    'x0': np.array([36028797018963965, 36028797018963969, 36028797018963968, 36028797018963971, 36028797018963963, 36028797018963969, 36028797018963965, 36028797018963974, 36028797018963969, 36028797018963965, 36028797018963972, 36028797018963967], 'int64').reshape((3, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
expected = np.array([36028797018963965, 36028797018963969, 36028797018963972], 'int64').reshape((3,))  # from PyTorch
np.testing.assert_array_equal(actual[0], expected, strict=True)
