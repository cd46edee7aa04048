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
main_graph (float[2,4,4] x0) => (float[1,1,2,4,4] "8") 
   <float[1,1,1,1,1] w0 =  {0.5}>
{
   "/Constant_output_0" = Constant <value: tensor = float {2}> ()
   "/Pow_output_0" = Pow (x0, "/Constant_output_0")
   "/Constant_1_output_0" = Constant <value: tensor = int64[1] {-1}> ()
   "/ReduceMean_output_0" = ReduceMean <keepdims: int = 1> ("/Pow_output_0", "/Constant_1_output_0")
   "/Add_output_0" = Add ("/ReduceMean_output_0", w0)
   "/Sqrt_output_0" = Sqrt ("/Add_output_0")
   "8" = Div (x0, "/Sqrt_output_0")
}
"""
feeds = {
    'x0': np.array([-0.33257926, 0.38054708, 1.0223819, -1.718845, -0.27423748, -0.9049081, 0.35377407, 0.3354896, 0.7090181, -0.038663886, -0.02258055, 0.33015573, 0.7816109, -2.0282726, 0.82839113, -0.31874487, -1.4053875, -0.010520009, -2.14256, 1.0134704, -1.8417034, 0.7672657, -0.29338375, 1.2547833, 1.0049664, 0.49968016, -0.30236855, -1.5551369, -0.6625228, 2.1011422, -1.7592312, 0.87245286], 'float32').reshape((2, 4, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_openvino.py"))["load"]
session = load(path, ['8'], 'cpu', {'precision': 'f32'}, 0)
actual = session.run(feeds)
expected = np.array([-0.26595455, 0.3043131, 0.81757087, -1.3745134, -0.30992857, -1.0226789, 0.39981657, 0.37915242, 0.8771185, -0.04783067, -0.02793415, 0.40843204, 0.57032764, -1.4799947, 0.6044623, -0.2325825, -0.90750885, -0.006793145, -1.3835274, 0.65443397, -1.3325119, 0.55513316, -0.21226943, 0.9078626, 0.83678114, 0.41605666, -0.25176594, -1.2948785, -0.40489283, 1.2840878, -1.075133, 0.53318906], 'float32').reshape((1, 1, 2, 4, 4))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=0.01, atol=0.01, strict=True)
