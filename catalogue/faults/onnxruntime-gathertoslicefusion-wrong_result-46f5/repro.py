"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 9,
   opset_import: ["" : 20]
>
main_graph (float[n0,n0] x0) => (float[n0,Gather10_dim_1] "10") {
   "/Shape_output_0" = Shape (x0)
   "/Constant_output_0" = Constant <value: tensor = int64 {0}> ()
   "/Gather_output_0" = Gather <axis: int = 0> ("/Shape_output_0", "/Constant_output_0")
   "/Constant_1_output_0" = Constant <value: tensor = int64 {-3}> ()
   "/Cast_output_0" = Cast <to: int = 7> ("/Gather_output_0")
   "/Constant_2_output_0" = Constant <value: tensor = int64 {1}> ()
   "/Range_output_0" = Range ("/Constant_1_output_0", "/Cast_output_0", "/Constant_2_output_0")
   "10" = Gather <axis: int = 1> (x0, "/Range_output_0")
}
"""
feeds = {
    'x0': np.array([0.45926395, 0.75060636, -0.39006215, 0.7393858, 0.17480518, 0.4707095, -0.39098576, 2.0481718, -1.042255, 0.9267074, 1.7990099, 0.22930521, -0.42021897, 0.4516747, -0.70864826, -1.7898319, -0.5143167, -1.4583514, -0.1294406, 0.32013592, 1.380358, 2.221935, 0.17937759, 0.9775262, 0.15292056], 'float32').reshape((5, 5)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
expected = np.array([-0.39006215, 0.7393858, 0.17480518, 0.45926395, 0.75060636, -0.39006215, 0.7393858, 0.17480518, 2.0481718, -1.042255, 0.9267074, 0.4707095, -0.39098576, 2.0481718, -1.042255, 0.9267074, -0.42021897, 0.4516747, -0.70864826, 1.7990099, 0.22930521, -0.42021897, 0.4516747, -0.70864826, -1.4583514, -0.1294406, 0.32013592, -1.7898319, -0.5143167, -1.4583514, -0.1294406, 0.32013592, 0.17937759, 0.9775262, 0.15292056, 1.380358, 2.221935, 0.17937759, 0.9775262, 0.15292056], 'float32').reshape((5, 8))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=0.01, atol=0.01, strict=True)
