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
main_graph (float[4,10] x0) => (float[4,10] "12") 
   <float[10] w0 =  {1,1,1,1,1,1,1,1,1,1}, float[10] w1 =  {0,0,0,0,0,0,0,0,0,0}>
{
   "/Constant_output_0" = Constant <value: tensor = int64[3] {4,10,-1}> ()
   "/Reshape_output_0" = Reshape <allowzero: int = 0> (x0, "/Constant_output_0")
   "/Transpose_output_0" = Transpose <perm: ints = [0, 2, 1]> ("/Reshape_output_0")
   "/Constant_1_output_0" = Constant <value: tensor = int64[2] {0,1}> ()
   "/ReduceMean_output_0" = ReduceMean <keepdims: int = 0> ("/Transpose_output_0", "/Constant_1_output_0")
   "/ReduceMean_1_output_0" = ReduceMean <keepdims: int = 1> ("/Transpose_output_0", "/Constant_1_output_0")
   "/Sub_output_0" = Sub ("/Transpose_output_0", "/ReduceMean_1_output_0")
   "/Mul_output_0" = Mul ("/Sub_output_0", "/Sub_output_0")
   "/ReduceMean_2_output_0" = ReduceMean <keepdims: int = 0> ("/Mul_output_0", "/Constant_1_output_0")
   "12", "/BatchNormalization_output_1", "/BatchNormalization_output_2" = BatchNormalization <epsilon: float = 0.001, momentum: float = 0.7, training_mode: int = 1> (x0, w0, w1, "/ReduceMean_output_0", "/ReduceMean_2_output_0")
}
"""
feeds = {
    'x0': np.array([-1.1258398, -1.1523602, -0.25057858, -0.4338788, 0.84871036, 0.69200915, -0.31601277, -2.1152194, 0.32227492, -1.2633348, 0.3499832, 0.30813393, 0.11984151, 1.2376579, 1.1167772, -0.24727815, -1.3526537, -1.6959312, 0.5666506, 0.79350835, 0.59883946, -1.5550951, -0.3413604, 1.8530061, -0.21586326, -0.74254817, 0.5627214, 0.2596274, -0.173961, -0.6787462, 0.93826073, 0.48886982, 1.2032237, 0.0845347, -1.2001394, -0.004785738, -0.5180748, -0.3067042, -1.5809939, 1.7066433], 'float32').reshape((4, 10)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['12'], 'cpu', {}, 0)
actual = session.run(feeds)
