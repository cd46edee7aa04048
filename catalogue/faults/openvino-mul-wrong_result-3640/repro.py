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
main_graph (float[2,3,4] x0) => (float[1,1,2,3,4] "8") 
   <float w0 =  {0.5}, float w1 =  {1.4142135}, float[1,1,1,1,1] w2 =  {1}>
{
   "/Mul_output_0" = Mul (x0, w0)
   "/Div_output_0" = Div (x0, w1)
   "/Erf_output_0" = Erf ("/Div_output_0")
   "/Add_output_0" = Add ("/Erf_output_0", w2)
   "8" = Mul ("/Mul_output_0", "/Add_output_0")
}
"""
feeds = {
    'x0': np.array([0.25317806, -0.11326192, 1.639445, -0.4528046, -1.50887, -0.18469612, 1.2623075, -0.24753289, -0.1392952, -0.8569702, -0.15456803, 0.57400835, -0.8648461, 0.118437506, -1.130603, -1.4018419, -1.1688379, 0.34484136, 0.8752297, -2.4699824, -0.02540983, -1.751117, -0.0021921373, 2.5896304], 'float32').reshape((2, 3, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_openvino.py"))["load"]
session = load(path, ['8'], 'cpu', {'precision': 'f32'}, 0)
actual = session.run(feeds)
expected = np.array([0.15189031, -0.051524144, 1.5565541, -0.14731759, -0.09908149, -0.078816056, 1.1317608, -0.09956959, -0.061931826, -0.16773537, -0.06779059, 0.41157484, -0.16740102, 0.06480184, -0.1459734, -0.11282196, -0.14170346, 0.21893743, 0.70830196, -0.016687145, -0.012447362, -0.06997964, -0.0010941515, 2.57719], 'float32').reshape((1, 1, 2, 3, 4))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=0.01, atol=0.01, strict=True)
