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
main_graph (float[4,5,5] x0) => (float[4,5,5] "15") {
   "/Constant_output_0" = Constant <value: tensor = int64[3] {0,5,-1}> ()
   "/Reshape_output_0" = Reshape <allowzero: int = 0> (x0, "/Constant_output_0")
   "/Constant_1_output_0" = Constant <value: tensor = float[5] {1,1,1,1,1}> ()
   "/Constant_2_output_0" = Constant <value: tensor = float[5] {0,0,0,0,0}> ()
   "/InstanceNormalization_output_0" = InstanceNormalization <epsilon: float = 0.001> ("/Reshape_output_0", "/Constant_1_output_0", "/Constant_2_output_0")
   "/Shape_output_0" = Shape (x0)
   "/Reshape_1_output_0" = Reshape <allowzero: int = 0> ("/InstanceNormalization_output_0", "/Shape_output_0")
   "/Constant_3_output_0" = Constant <value: tensor = float[1,1] {1}> ()
   "/Mul_output_0" = Mul ("/Reshape_1_output_0", "/Constant_3_output_0")
   "/Constant_4_output_0" = Constant <value: tensor = float[1,1] {0}> ()
   "15" = Add ("/Mul_output_0", "/Constant_4_output_0")
}
"""
feeds = {
    'x0': np.array([-1.2113045, 0.6303586, -1.4713039, -1.335199, -0.48966688, 0.13174213, 0.32949707, 0.3264293, -0.48055077, 1.1031601, 2.548506, 0.30063537, -0.5432182, -1.0841295, 1.4612366, -1.6279298, -1.4800708, -1.0630654, 0.3630144, 0.399467, 0.14565782, -0.73447764, -0.9872556, 1.851219, -1.3437339, 0.85352683, 0.8811348, -0.6521902, 0.580969, 0.3560801, 0.01604601, 0.40185678, 1.9538429, -0.44602895, 1.7102058, 0.894446, -0.54583234, -0.6418042, -2.0526211, 0.34670842, -0.696875, -0.0046995543, -0.3136258, -1.2601573, 0.6976583, 0.37203804, -0.2606139, -0.76133156, 0.12767537, 0.15222655, -1.1083102, -0.6451762, -1.7871007, 0.6950078, -0.5825005, -0.19255628, 1.2356799, -0.8008244, -0.28083414, 0.87006617, -1.7343514, -1.4346973, -0.06284129, -0.55951947, 1.0409702, 0.13654087, 1.8124993, -0.4949057, 0.8339433, -0.39677772, 1.3932565, 0.30117112, -0.25697833, -1.3998597, 0.76146847, 0.8895882, -0.3903151, 0.82990456, 0.2927453, -0.68371546, -0.22316286, -0.7009412, -0.3214181, -0.6802502, -0.42669725, 1.0951315, 1.2428589, 0.29533127, -1.0328255, -0.63230705, 0.11347715, -1.9531453, -1.6770185, 1.2439219, 0.81274366, -0.8698903, 0.64258444, 1.7532482, -1.4254122, 1.8467596], 'float32').reshape((4, 5, 5)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['15'], 'cpu', {}, 0)
actual = session.run(feeds)
