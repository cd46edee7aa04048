"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 9,
   opset_import: ["" : 20]
>
main_graph (float[1] x0) => (float[SequenceAt22_dim_0] "22") {
   "/Constant_output_0" = Constant <value: tensor = int64 {0}> ()
   "/Shape_output_0" = Shape (x0)
   "/Gather_output_0" = Gather <axis: int = 0> ("/Shape_output_0", "/Constant_output_0")
   "/Constant_1_output_0" = Constant <value: tensor = int64[1] {2}> ()
   "/Add_output_0" = Add ("/Gather_output_0", "/Constant_1_output_0")
   "/Constant_2_output_0" = Constant <value: tensor = int64 {3}> ()
   "/Div_output_0" = Div ("/Add_output_0", "/Constant_2_output_0")
   "/Constant_3_output_0" = Constant <value: tensor = int64[1] {1}> ()
   "/ConstantOfShape_output_0" = ConstantOfShape <value: tensor = int64[1] {1}> ("/Constant_3_output_0")
   "/Constant_4_output_0" = Constant <value: tensor = int64 {-1}> ()
   "/Mul_output_0" = Mul ("/ConstantOfShape_output_0", "/Constant_4_output_0")
   "/Equal_output_0" = Equal ("/Constant_1_output_0", "/Mul_output_0")
   "/Where_output_0" = Where ("/Equal_output_0", "/ConstantOfShape_output_0", "/Constant_1_output_0")
   "/Expand_output_0" = Expand ("/Div_output_0", "/Where_output_0")
   "/Mul_1_output_0" = Mul ("/Div_output_0", "/Constant_1_output_0")
   "/Sub_output_0" = Sub ("/Gather_output_0", "/Mul_1_output_0")
   "/Concat_output_0" = Concat <axis: int = 0> ("/Expand_output_0", "/Sub_output_0")
   "/SplitToSequence_output_0" = SplitToSequence <axis: int = 0> (x0, "/Concat_output_0")
   "onnx::SequenceAt_21" = Constant <value: tensor = int64 {0}> ()
   "22" = SequenceAt ("/SplitToSequence_output_0", "onnx::SequenceAt_21")
}
"""
feeds = {
    'x0': np.array([1.5], 'float32').reshape((1,)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
