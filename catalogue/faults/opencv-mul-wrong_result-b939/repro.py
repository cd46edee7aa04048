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
main_graph (double[4,4] x0, double[4,1] x1) => (double[4,4] mul) {
   mul = Mul (x0, x1)
}
"""
feeds = {
    'x0': np.array([-1.1258398294448853, -1.152360200881958, -0.2505785822868347, -0.4338788092136383, 0.8487103581428528, 0.6920091509819031, -0.31601276993751526, -2.1152193546295166, 0.32227492332458496, -1.2633347511291504, 0.34998318552970886, 0.30813392996788025, 0.11984150856733322, 1.237657904624939, 1.1167771816253662, -0.2472781538963318], 'float64').reshape((4, 4)),
    'x1': np.array([1.5, 0.4, 0.3, 4.6], 'float64').reshape((4, 1)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['mul'], 'cpu', {}, 0)
actual = session.run(feeds)
expected = np.array([-1.6887597441673279, -1.728540301322937, -0.3758678734302521, -0.6508182138204575, 0.33948414325714116, 0.2768036603927612, -0.12640510797500612, -0.8460877418518067, 0.09668247699737549, -0.3790004253387451, 0.10499495565891266, 0.09244017899036407, 0.5512709394097328, 5.693226361274719, 5.137175035476684, -1.1374795079231261], 'float64').reshape((4, 4))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=1e-10, atol=6.7e-09, strict=True)
