"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 10,
   opset_import: ["" : 21]
>
main_graph (float[2,4,4] x0) => (float[2,4,2] slice_1) 
   <float val_1 =  {0.03125}, int8 val_3 =  {0}, int64[1] val_7 =  {0}, int64[1] val_11 =  {9223372036854775807}, int64[1] val_15 =  {2}>
{
   val_4 = QuantizeLinear <axis: int = 1> (x0, val_1, val_3)
   fake_quantize_per_tensor_affine = DequantizeLinear <axis: int = 1> (val_4, val_1, val_3)
   slice_1 = Slice (fake_quantize_per_tensor_affine, val_7, val_11, val_15, val_15)
}
"""
feeds = {
    'x0': np.array([1.1258398, 1.1523602, 0.25057858, 0.4338788, 0.84871036, 0.69200915, 0.31601277, 2.1152194, 0.32227492, 1.2633348, 0.3499832, 0.30813393, 0.11984151, 1.2376579, 1.1167772, 0.24727815, 1.3526537, 1.6959312, 0.5666506, 0.79350835, 0.59883946, 1.5550951, 0.3413604, 1.8530061, 0.7501895, 0.58549756, 0.17339675, 0.18347794, 1.3893661, 1.5863342, 0.94629836, 0.84367675], 'float32').reshape((2, 4, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
