"""Fails in its last line while the fault is there."""

import os
import runpy
import tempfile

import numpy as np
import onnx

text = """
<
   ir_version: 9,
   opset_import: ["" : 20]
>
main_graph (float[1,1,1] x0) => (float[If32_dim_0,If32_dim_1] "32") {
   "/Constant_output_0" = Constant <value: tensor = int64[1] {1}> ()
   "/Shape_output_0" = Shape (x0)
   "/Gather_output_0" = Gather <axis: int = 0> ("/Shape_output_0", "/Constant_output_0")
   "/Constant_1_output_0" = Constant <value: tensor = int64[1] {2}> ()
   "/Shape_1_output_0" = Shape (x0)
   "/Gather_1_output_0" = Gather <axis: int = 0> ("/Shape_1_output_0", "/Constant_1_output_0")
   "/Concat_output_0" = Concat <axis: int = 0> ("/Gather_output_0", "/Gather_1_output_0")
   "/ConstantOfShape_output_0" = ConstantOfShape <value: tensor = float[1] {0}> ("/Concat_output_0")
   "/EyeLike_output_0" = EyeLike <k: int = -1> ("/ConstantOfShape_output_0")
   "/Mul_output_0" = Mul (x0, "/EyeLike_output_0")
   "/Constant_2_output_0" = Constant <value: tensor = int64[1] {-1}> ()
   "/ReduceSum_output_0" = ReduceSum <keepdims: int = 0, noop_with_empty_axes: int = 0> ("/Mul_output_0", "/Constant_2_output_0")
   "/Constant_3_output_0" = Constant <value: tensor = int64[1] {-1}> ()
   "/Add_output_0" = Add ("/Gather_output_0", "/Constant_3_output_0")
   "/Min_output_0" = Min ("/Add_output_0", "/Gather_1_output_0")
   "/Constant_4_output_0" = Constant <value: tensor = int64[1] {0}> ()
   "/Max_output_0" = Max ("/Min_output_0", "/Constant_4_output_0")
   "/Concat_1_output_0" = Concat <axis: int = 0> ("/Max_output_0")
   "/ConstantOfShape_1_output_0" = ConstantOfShape <value: tensor = int64[1] {1}> ("/Concat_1_output_0")
   "/Constant_5_output_0" = Constant <value: tensor = int64[1] {0}> ()
   "/CumSum_output_0" = CumSum ("/ConstantOfShape_1_output_0", "/Constant_5_output_0")
   "/Constant_6_output_0" = Constant <value: tensor = int64[1] {0}> ()
   "/Add_1_output_0" = Add ("/CumSum_output_0", "/Constant_6_output_0")
   "/Constant_7_output_0" = Constant <value: tensor = int64[1] {0}> ()
   "/Shape_2_output_0" = Shape ("/ReduceSum_output_0")
   "/Gather_2_output_0" = Gather <axis: int = 0> ("/Shape_2_output_0", "/Constant_7_output_0")
   "/Concat_2_output_0" = Concat <axis: int = 0> ("/Gather_2_output_0", "/Concat_1_output_0")
   "/ConstantOfShape_2_output_0" = ConstantOfShape <value: tensor = int64[1] {0}> ("/Concat_2_output_0")
   "/Constant_8_output_0" = Constant <value: tensor = int64 {0}> ()
   "/Equal_output_0" = Equal ("/Concat_1_output_0", "/Constant_8_output_0")
   "/Not_output_0" = Not ("/Equal_output_0")
   "32" = If ("/Not_output_0") <then_branch: graph = sub_graph () => (float[If32_dim_0,"GatherND/GatherND_output_0_dim_1"] "/GatherND_output_0") {
      ["/Add_2"] "/Add_2_output_0" = Add ("/ConstantOfShape_2_output_0", "/Add_1_output_0")
      ["/Constant_9"] "/Constant_9_output_0" = Constant <value: tensor = int64[1] {2}> ()
      ["/Unsqueeze"] "/Unsqueeze_output_0" = Unsqueeze ("/Add_2_output_0", "/Constant_9_output_0")
      ["/GatherND"] "/GatherND_output_0" = GatherND <batch_dims: int = 1> ("/ReduceSum_output_0", "/Unsqueeze_output_0")
   }, else_branch: graph = sub_graph1 () => (float[If32_dim_0,"ConstantOfShape/ConstantOfShape_3_output_0_dim_1"] "/ConstantOfShape_3_output_0") {
      ["/ConstantOfShape_3"] "/ConstantOfShape_3_output_0" = ConstantOfShape <value: tensor = float[1] {0}> ("/Concat_2_output_0")
   }>
}
"""
feeds = {
    'x0': np.array([0.0], 'float32').reshape((1, 1, 1)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['32'], 'cpu', {}, 0)
actual = session.run(feeds)
