"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 9,
   opset_import: ["" : 20]
>
main_graph (float[n0,n1,n2] x0) => (float[n0,n2] "onnx::Shape_6", float[Reshape26_dim_0,Reshape26_dim_1,Reshape26_dim_2] "26") {
   "/Constant_output_0" = Constant <value: tensor = int64[1] {-2}> ()
   "/Shape_output_0" = Shape (x0)
   "/Gather_output_0" = Gather <axis: int = 0> ("/Shape_output_0", "/Constant_output_0")
   "/Constant_1_output_0" = Constant <value: tensor = int64[1] {1}> ()
   "/Equal_output_0" = Equal ("/Gather_output_0", "/Constant_1_output_0")
   "onnx::Shape_6" = If ("/Equal_output_0") <then_branch: graph = sub_graph () => (float[n0,n2] "/Squeeze_output_0") {
      ["/Constant_2"] "/Constant_2_output_0" = Constant <value: tensor = int64[1] {-2}> ()
      ["/Squeeze"] "/Squeeze_output_0" = Squeeze (x0, "/Constant_2_output_0")
   }, else_branch: graph = sub_graph1 () => (float[n0,n1,n2] "/Identity_output_0") {
      ["/Identity"] "/Identity_output_0" = Identity (x0)
   }>
   "/Shape_1_output_0" = Shape ("onnx::Shape_6")
   "/Constant_3_output_0" = Constant <value: tensor = int64 {0}> ()
   "/Gather_1_output_0" = Gather <axis: int = 0> ("/Shape_1_output_0", "/Constant_3_output_0")
   "/Shape_2_output_0" = Shape ("onnx::Shape_6")
   "/Constant_4_output_0" = Constant <value: tensor = int64 {1}> ()
   "/Gather_2_output_0" = Gather <axis: int = 0> ("/Shape_2_output_0", "/Constant_4_output_0")
   "/Shape_3_output_0" = Shape ("onnx::Shape_6")
   "/Constant_5_output_0" = Constant <value: tensor = int64 {2}> ()
   "/Gather_3_output_0" = Gather <axis: int = 0> ("/Shape_3_output_0", "/Constant_5_output_0")
   "onnx::Unsqueeze_19" = Constant <value: tensor = int64[1] {0}> ()
   "/Unsqueeze_output_0" = Unsqueeze ("/Gather_1_output_0", "onnx::Unsqueeze_19")
   "onnx::Unsqueeze_21" = Constant <value: tensor = int64[1] {0}> ()
   "/Unsqueeze_1_output_0" = Unsqueeze ("/Gather_2_output_0", "onnx::Unsqueeze_21")
   "onnx::Unsqueeze_23" = Constant <value: tensor = int64[1] {0}> ()
   "/Unsqueeze_2_output_0" = Unsqueeze ("/Gather_3_output_0", "onnx::Unsqueeze_23")
   "/Concat_output_0" = Concat <axis: int = 0> ("/Unsqueeze_output_0", "/Unsqueeze_1_output_0", "/Unsqueeze_2_output_0")
   "26" = Reshape <allowzero: int = 0> ("onnx::Shape_6", "/Concat_output_0")
}
"""
feeds = {
    'x0': np.array([-0.60770255, 0.72610694, 0.26412958, 0.41466886, -0.6090731, -0.38315904, -0.09272705, 1.4529283, -0.89915115, 1.9575232, -0.3431291, -0.07454507, -0.20249937, 0.9541366, 0.01058469, 1.7618026, -1.7084382, 0.051277842, 0.693903, -0.5144104, -0.4195812, -1.1562725, -0.5968099, -0.8100263], 'float32').reshape((2, 3, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
