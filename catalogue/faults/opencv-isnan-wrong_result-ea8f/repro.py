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
main_graph (float x0, float x1) => (float atan2) 
   <float val_2 =  {0}, float val_3 =  {3.1415927}>
{
   val_0 = Div (x0, x1)
   val_1 = Atan (val_0)
   val_4 = Greater (x0, val_2)
   val_5 = Add (val_1, val_3)
   val_6 = Sub (val_1, val_3)
   val_7 = Where (val_4, val_5, val_6)
   val_8 = Less (x1, val_2)
   val_9 = Where (val_8, val_7, val_1)
   val_10 = IsNaN (val_9)
   atan2 = Where (val_10, val_2, val_9)
}
"""
feeds = {
    'x0': np.array([-8.5], 'float32').reshape(()),
    'x1': np.array([-1.8], 'float32').reshape(()),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['atan2'], 'cpu', {}, 0)
actual = session.run(feeds)
expected = np.array([-1.7794781], 'float32').reshape(())  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=1e-05, atol=1.2e-05, strict=True)
