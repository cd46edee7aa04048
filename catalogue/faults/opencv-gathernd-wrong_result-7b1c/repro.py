"""Fails in its last line while the fault is there."""

import os
import runpy
import tempfile

import numpy as np
import onnx

text = """
<
   ir_version: 10,
   opset_import: ["" : 20]
>
main_graph (double[5,5] x0, int64[4] x1) => (double[4] index) 
   <int64[1] val_4 =  {-1}>
{
   val_5 = Unsqueeze (x1, val_4)
   val_8 = Concat <axis: int = -1> (val_5, val_5)
   index = GatherND <batch_dims: int = 0> (x0, val_8)
}
"""
feeds = {
    'x0': np.array([0.7609695196151733, 1.0756638050079346, 1.706495761871338, -0.02185344509780407, 0.2607833445072174, -0.39243200421333313, 0.5792285799980164, 0.036563340574502945, -0.00648829760029912, -0.19730952382087708, -1.4182196855545044, 0.6628687977790833, 0.5128272771835327, -1.0284613370895386, -1.1520593166351318, -1.2604057788848877, 0.6909240484237671, 2.193718433380127, -1.2233562469482422, 1.2740591764450073, 1.938413143157959, -0.07022189348936081, -0.4509412348270416, -0.9825969934463501, 0.8324904441833496], 'float64').reshape((5, 5)),
    'x1': np.array([-3, -1, 1, 3], 'int64').reshape((4,)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['index'], 'cpu', {}, 0)
actual = session.run(feeds)
expected = np.array([0.5128272771835327, 0.8324904441833496, 0.5792285799980164, -1.2233562469482422], 'float64').reshape((4,))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=1e-10, atol=2.1e-09, strict=True)
