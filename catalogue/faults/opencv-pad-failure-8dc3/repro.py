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
main_graph (float[2,5] x0) => (float[Pad35_dim_0,Pad35_dim_1] "35") {
   "/Constant_output_0" = Constant <value: tensor = int64[1] {2}> ()
   "/Constant_1_output_0" = Constant <value: tensor = int64[2] {-5,0}> ()
   "/ConstantOfShape_output_0" = ConstantOfShape <value: tensor = int64[1] {0}> ("/Constant_output_0")
   "/Concat_output_0" = Concat <axis: int = 0> ("/Constant_1_output_0", "/ConstantOfShape_output_0")
   "/Constant_2_output_0" = Constant <value: tensor = int64[2] {-1,2}> ()
   "/Reshape_output_0" = Reshape <allowzero: int = 0> ("/Concat_output_0", "/Constant_2_output_0")
   "/Constant_3_output_0" = Constant <value: tensor = int64[1] {0}> ()
   "/Constant_4_output_0" = Constant <value: tensor = int64[1] {-1}> ()
   "/Constant_5_output_0" = Constant <value: tensor = int64[1] {-9223372036854775807}> ()
   "/Constant_6_output_0" = Constant <value: tensor = int64[1] {-1}> ()
   "/Slice_output_0" = Slice ("/Reshape_output_0", "/Constant_4_output_0", "/Constant_5_output_0", "/Constant_3_output_0", "/Constant_6_output_0")
   "/Transpose_output_0" = Transpose <perm: ints = [1, 0]> ("/Slice_output_0")
   "/Constant_7_output_0" = Constant <value: tensor = int64[1] {-1}> ()
   "/Reshape_1_output_0" = Reshape <allowzero: int = 0> ("/Transpose_output_0", "/Constant_7_output_0")
   "/Cast_output_0" = Cast <to: int = 7> ("/Reshape_1_output_0")
   "35" = Pad <mode: string = "constant"> (x0, "/Cast_output_0", "")
}
"""
feeds = {
    'x0': np.array([0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], 'float32').reshape((2, 5)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['35'], 'cpu', {}, 0)
actual = session.run(feeds)
