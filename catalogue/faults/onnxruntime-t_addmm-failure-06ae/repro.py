"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 10,
   opset_import: ["" : 20]
>
main_graph (float[4,4] x0, float[4,4] x1) => (float[4,4] addmm, float[4,4] t_1) {
   t = Transpose <perm: ints = [1, 0]> (x0)
   addmm = Gemm <beta: float = 1, transB: int = 0, alpha: float = 1, transA: int = 0> (t, x1)
   t_1 = Transpose <perm: ints = [1, 0]> (addmm)
}
"""
feeds = {
    'x0': np.array([-0.3203263, -1.5969057, 0.86250955, 0.8903866, 2.4796588, 2.216519, -3.044284, -0.33570004, 0.43785065, 0.13199328, -0.9733433, -0.38179225, 0.15375534, -1.2321022, 0.041975487, 1.1797444], 'float32').reshape((4, 4)),
    'x1': np.array([-0.70589876, 0.8075723, 0.6052388, 0.8156164, 0.014162993, -1.403931, -0.4706004, -0.2426578, 0.311069, 0.77685225, -1.5651202, 0.50784105, 0.23277296, -0.82176316, 0.49418923, 0.53570986], 'float32').reshape((4, 4)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
