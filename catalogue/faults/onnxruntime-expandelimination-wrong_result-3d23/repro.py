"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 9,
   opset_import: ["" : 20]
>
main_graph (float[2,3,4] x0) => (float[Concat52_dim_0,Concat52_dim_1,Concat52_dim_2] "52") 
   <int64[3] w0 =  {0,1,2}>
{
   "/Constant_output_0" = Constant <value: tensor = int64[3] {1,1,1}> ()
   "/Split_output_0", "/Split_output_1", "/Split_output_2" = Split <axis: int = 0> (w0, "/Constant_output_0")
   "/Constant_1_output_0" = Constant <value: tensor = int64[3] {1,1,1}> ()
   "/Split_1_output_0", "/Split_1_output_1", "/Split_1_output_2" = Split <axis: int = 1> (x0, "/Constant_1_output_0")
   "/Constant_2_output_0" = Constant <value: tensor = int64[1] {2}> ()
   "/Unsqueeze_output_0" = Unsqueeze ("/Split_1_output_0", "/Constant_2_output_0")
   "/Constant_3_output_0" = Constant <value: tensor = int64[2] {2,1}> ()
   "/Constant_4_output_0" = Constant <value: tensor = int64[1] {4}> ()
   "/Concat_output_0" = Concat <axis: int = 0> ("/Constant_3_output_0", "/Split_output_0", "/Constant_4_output_0")
   "/Shape_output_0" = Shape ("/Concat_output_0")
   "/ConstantOfShape_output_0" = ConstantOfShape <value: tensor = int64[1] {1}> ("/Shape_output_0")
   "/Constant_5_output_0" = Constant <value: tensor = int64 {-1}> ()
   "/Mul_output_0" = Mul ("/ConstantOfShape_output_0", "/Constant_5_output_0")
   "/Equal_output_0" = Equal ("/Concat_output_0", "/Mul_output_0")
   "/Where_output_0" = Where ("/Equal_output_0", "/ConstantOfShape_output_0", "/Concat_output_0")
   "/Expand_output_0" = Expand ("/Unsqueeze_output_0", "/Where_output_0")
   "/Constant_6_output_0" = Constant <value: tensor = int64[3] {2,-1,4}> ()
   "/Reshape_output_0" = Reshape <allowzero: int = 0> ("/Expand_output_0", "/Constant_6_output_0")
   "/Constant_7_output_0" = Constant <value: tensor = int64[1] {2}> ()
   "/Unsqueeze_1_output_0" = Unsqueeze ("/Split_1_output_1", "/Constant_7_output_0")
   "/Constant_8_output_0" = Constant <value: tensor = int64[2] {2,1}> ()
   "/Constant_9_output_0" = Constant <value: tensor = int64[1] {4}> ()
   "/Concat_1_output_0" = Concat <axis: int = 0> ("/Constant_8_output_0", "/Split_output_1", "/Constant_9_output_0")
   "/Shape_1_output_0" = Shape ("/Concat_1_output_0")
   "/ConstantOfShape_1_output_0" = ConstantOfShape <value: tensor = int64[1] {1}> ("/Shape_1_output_0")
   "/Constant_10_output_0" = Constant <value: tensor = int64 {-1}> ()
   "/Mul_1_output_0" = Mul ("/ConstantOfShape_1_output_0", "/Constant_10_output_0")
   "/Equal_1_output_0" = Equal ("/Concat_1_output_0", "/Mul_1_output_0")
   "/Where_1_output_0" = Where ("/Equal_1_output_0", "/ConstantOfShape_1_output_0", "/Concat_1_output_0")
   "/Expand_1_output_0" = Expand ("/Unsqueeze_1_output_0", "/Where_1_output_0")
   "/Constant_11_output_0" = Constant <value: tensor = int64[3] {2,-1,4}> ()
   "/Reshape_1_output_0" = Reshape <allowzero: int = 0> ("/Expand_1_output_0", "/Constant_11_output_0")
   "/Constant_12_output_0" = Constant <value: tensor = int64[1] {2}> ()
   "/Unsqueeze_2_output_0" = Unsqueeze ("/Split_1_output_2", "/Constant_12_output_0")
   "/Constant_13_output_0" = Constant <value: tensor = int64[2] {2,1}> ()
   "/Constant_14_output_0" = Constant <value: tensor = int64[1] {4}> ()
   "/Concat_2_output_0" = Concat <axis: int = 0> ("/Constant_13_output_0", "/Split_output_2", "/Constant_14_output_0")
   "/Shape_2_output_0" = Shape ("/Concat_2_output_0")
   "/ConstantOfShape_2_output_0" = ConstantOfShape <value: tensor = int64[1] {1}> ("/Shape_2_output_0")
   "/Constant_15_output_0" = Constant <value: tensor = int64 {-1}> ()
   "/Mul_2_output_0" = Mul ("/ConstantOfShape_2_output_0", "/Constant_15_output_0")
   "/Equal_2_output_0" = Equal ("/Concat_2_output_0", "/Mul_2_output_0")
   "/Where_2_output_0" = Where ("/Equal_2_output_0", "/ConstantOfShape_2_output_0", "/Concat_2_output_0")
   "/Expand_2_output_0" = Expand ("/Unsqueeze_2_output_0", "/Where_2_output_0")
   "/Constant_16_output_0" = Constant <value: tensor = int64[3] {2,-1,4}> ()
   "/Reshape_2_output_0" = Reshape <allowzero: int = 0> ("/Expand_2_output_0", "/Constant_16_output_0")
   "52" = Concat <axis: int = 1> ("/Reshape_output_0", "/Reshape_1_output_0", "/Reshape_2_output_0")
}
"""
feeds = {
    'x0': np.array([-1.5255959, -0.7502318, -0.6539809, -1.6094848, -0.10016718, -0.6091889, -0.97977227, -1.6090963, 0.43914157, 1.1712008, 1.7674273, -0.09536188, 0.1393715, -1.5785011, -0.32062083, -0.29934606, -0.7984398, 0.33573052, 0.27533352, 1.7163026, -0.056139667, 0.910702, -1.3923858, 2.689087], 'float32').reshape((2, 3, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
expected = np.array([-0.10016718, -0.6091889, -0.97977227, -1.6090963, 0.43914157, 1.1712008, 1.7674273, -0.09536188, 0.43914157, 1.1712008, 1.7674273, -0.09536188, -0.7984398, 0.33573052, 0.27533352, 1.7163026, -0.056139667, 0.910702, -1.3923858, 2.689087, -0.056139667, 0.910702, -1.3923858, 2.689087], 'float32').reshape((2, 3, 4))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=0.01, atol=0.01, strict=True)
