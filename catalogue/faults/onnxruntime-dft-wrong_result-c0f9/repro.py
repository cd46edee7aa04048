"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 10,
   opset_import: ["" : 20]
>
main_graph (float[n0,n1,n2] x0) => (float[n0,n1,8] _fft_c2r) 
   <int64[1] val_12 =  {0}, int64[1] val_16 =  {5}, int64[1] val_20 =  {2}, int64[1] val_4 =  {-1}, float val_7 =  {0}, int64[1] val_21 =  {1}, int64 val_22 =  {8}, int64 val_29 =  {2}>
{
   val_5 = Unsqueeze (x0, val_4)
   val_6 = Shape <start: int = 0> (val_5)
   val_8 = Expand (val_7, val_6)
   _to_copy = Concat <axis: int = -1> (val_5, val_8)
   slice_1 = Slice (_to_copy, val_12, val_16, val_20, val_21)
   val_23 = DFT <inverse: int = 1, onesided: int = 1> (slice_1, val_22, val_29)
   val_28 = Slice (val_23, val_12, val_21, val_4)
   _fft_c2r = Squeeze (val_28, val_4)
}
"""
feeds = {
    'x0': np.array([-8.478374, -1.7658259], 'float32').reshape((1, 1, 2)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
expected = np.array([-1.5012531, -1.3719535, -1.0597967, -0.74763983, -0.61834025, -0.74763983, -1.0597967, -1.3719535], 'float32').reshape((1, 1, 8))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=1e-05, atol=1.5e-05, strict=True)
