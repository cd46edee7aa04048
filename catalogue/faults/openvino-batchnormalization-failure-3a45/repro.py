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
main_graph (float[1,4,4] x0) => (float[1,4] "7") 
   <float[4] w0 =  {1.6,-0.8,-0.8,0.9}, float[4] w1 =  {-0.6,0.7,-1.5,-1.1}, float[4] w2 =  {3.3,1.8,1.3,0.9}, float[4] w3 =  {1.2,-1.6,-0,-1}, float[4] w4 =  {0.1,-1.2,0.8,-0.8}>
{
   "/MatMul_output_0" = MatMul (x0, w0)
   "7" = BatchNormalization <epsilon: float = 1e-05, momentum: float = 0.9, training_mode: int = 0> ("/MatMul_output_0", w3, w4, w1, w2)
}
"""
feeds = {
    'x0': np.array([-1.6757385, -0.79844815, -0.938279, 0.387583, 0.22306097, -1.5812021, 0.24433918, 0.7652236, 1.8354256, 0.4136093, -0.7914798, 1.1816368, -0.41484123, -0.08573492, -2.0225484, -0.37603095], 'float32').reshape((1, 4, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_openvino.py"))["load"]
session = load(path, ['7'], 'cpu', {'precision': 'f32'}, 0)
