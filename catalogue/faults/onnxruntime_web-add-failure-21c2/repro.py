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
main_graph (float x0) => (float[1,3,3] "3") 
   <float[1,3,3] w0 =  {-1.1,0.5,-0.9,-0.5,0.2,-0.4,-1.1,0.3,0.9}>
{
   "/MaxPool_output_0" = MaxPool <ceil_mode: int = 1, dilations: ints = [1], kernel_shape: ints = [2], pads: ints = [1, 1], strides: ints = [2]> (w0)
   "3" = Add ("/MaxPool_output_0", x0)
}
"""
feeds = {
    'x0': np.array([-1.2], 'float32').reshape(()),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_web.py"))["load"]
session = load(path, ['3'], 'wasm', {}, 0)
