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
main_graph (float16[2,2,4,4] x0, float16[2,2,4,4] x1) => (float16[1,2,2,4,4] transpose) 
   <float16[1,1,1,1,1] w0 =  {19712}>
{
   div = Div (x0, w0)
   softmax = Softmax <axis: int = -1> (div)
   matmul = MatMul (softmax, x1)
   transpose = Transpose <perm: ints = [0, 2, 1, 3, 4]> (matmul)
}
"""
feeds = {
    'x0': np.array([-0.8174, -0.5557, -0.8267, -1.297, -0.1974, -0.9644, -0.513, 2.627, -0.7466, 1.005, -0.2568, 0.4766, -0.665, -0.3625, -1.45, -0.2496, 0.8296, 1.121, 1.0, 1.116, 1.076, -0.0662, 0.1315, 0.1681, 0.05615, 0.2456, 0.9536, 0.3552, 0.212, -0.338, -0.3535, -0.273, 1.329, 1.197, -1.265, -0.4343, -2.18, -1.109, -2.041, 0.03336, -1.08, -0.8833, 0.974, 0.563, -1.115, 0.149, -1.093, -1.455, -0.4812, -1.082, 0.3176, 2.746, 0.3691, 1.337, -0.918, -0.9614, -0.005077, 0.3538, -0.356, -0.7666, 0.4302, 0.1497, -0.246, -1.464], 'float16').reshape((2, 2, 4, 4)),
    'x1': np.array([-1.189, 1.394, 2.105, -0.3545, 0.371, 1.096, 2.14, 0.1317, -0.6387, 1.339, -1.19, -0.7603, 1.143, 0.931, 0.02621, -0.10504, 0.4414, 0.659, -0.7583, -0.6, -0.3948, -1.132, 0.4172, -0.5684, -1.753, 0.392, 0.8296, 0.0908, -0.4688, 0.3833, 0.2277, 1.211, 0.04587, 0.2512, -0.643, 0.9224, -0.129, 1.669, -0.1584, 0.141, -0.06573, -1.02, -0.566, 2.293, -1.079, -0.4487, 0.0349, -1.018, -0.549, -1.418, 1.028, 1.282, -1.055, 1.499, 1.013, -0.0757, 0.2247, 0.6216, 0.707, 1.942, 1.354, 2.217, 0.2017, 1.156], 'float16').reshape((2, 2, 4, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
onnx.save(model, path)
load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
session = load(path, ['transpose'], 'cpu', {}, 0)
actual = session.run(feeds)
