"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 9,
   opset_import: ["" : 20]
>
main_graph (float[3,2] x0) => (float[Tile26_dim_0,Tile26_dim_1] "26") {
   "1" = Constant <value: tensor = int64[4] {2,1,1,1}> ()
   "/Shape_output_0" = Shape (x0)
   "/Size_output_0" = Size ("/Shape_output_0")
   "/Constant_output_0" = Constant <value: tensor = int64 {4}> ()
   "/Sub_output_0" = Sub ("/Size_output_0", "/Constant_output_0")
   "/Constant_1_output_0" = Constant <value: tensor = int64[1] {0}> ()
   "/Greater_output_0" = Greater ("/Sub_output_0", "/Constant_1_output_0")
   "/If_output_0" = If ("/Greater_output_0") <then_branch: graph = sub_graph () => (int64["Concat/Concat_output_0_dim_0"] "/Concat_output_0") {
      ["/Constant_2"] "/Constant_2_output_0" = Constant <value: tensor = int64[1] {1}> ()
      ["/Reshape"] "/Reshape_output_0" = Reshape ("/Sub_output_0", "/Constant_2_output_0")
      ["/Expand"] "/Expand_output_0" = Expand ("/Constant_2_output_0", "/Reshape_output_0")
      ["/Constant_3"] "/Constant_3_output_0" = Constant <value: tensor = int64[4] {2,1,1,1}> ()
      ["/Concat"] "/Concat_output_0" = Concat <axis: int = 0> ("/Expand_output_0", "/Constant_3_output_0")
   }, else_branch: graph = sub_graph1 () => (int64[4] "/Identity_output_0") {
      ["/Identity"] "/Identity_output_0" = Identity ("1")
   }>
   "/Constant_4_output_0" = Constant <value: tensor = int64[1] {0}> ()
   "/Less_output_0" = Less ("/Sub_output_0", "/Constant_4_output_0")
   "/If_1_output_0" = If ("/Less_output_0") <then_branch: graph = sub_graph2 () => (float[] "/Reshape_2_output_0") {
      ["/Constant_5"] "/Constant_5_output_0" = Constant <value: tensor = int64[1] {1}> ()
      ["/Abs"] "/Abs_output_0" = Abs ("/Sub_output_0")
      ["/Reshape_1"] "/Reshape_1_output_0" = Reshape ("/Abs_output_0", "/Constant_5_output_0")
      ["/Expand_1"] "/Expand_1_output_0" = Expand ("/Constant_5_output_0", "/Reshape_1_output_0")
      ["/Concat_1"] "/Concat_1_output_0" = Concat <axis: int = 0> ("/Expand_1_output_0", "/Shape_output_0")
      ["/Reshape_2"] "/Reshape_2_output_0" = Reshape (x0, "/Concat_1_output_0")
   }, else_branch: graph = sub_graph3 () => (float[3,2] "/Identity_1_output_0") {
      ["/Identity_1"] "/Identity_1_output_0" = Identity (x0)
   }>
   "/Cast_output_0" = Cast <to: int = 7> ("/If_output_0")
   "26" = Tile ("/If_1_output_0", "/Cast_output_0")
}
"""
feeds = {
    'x0': np.array([-8.5, -1.8, -4.3, -2.4, -8.0, 3.6], 'float32').reshape((3, 2)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
