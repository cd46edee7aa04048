"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 9,
   opset_import: ["" : 20]
>
main_graph (int32[31,1,1] x0) => (int64[1,1,1] "3") {
   "/Cast_output_0" = Cast <to: int = 7> (x0)
   "/Constant_output_0" = Constant <value: tensor = int64[1] {0}> ()
   "3" = ReduceProd <keepdims: int = 1> ("/Cast_output_0", "/Constant_output_0")
}
"""
feeds = {
    'x0': np.array([3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, -6, -6, -6, -6, -6, -6, -6, -6, -6, -6, -6, -6, -6, -6], 'int32').reshape((31, 1, 1)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)
expected = np.array([-8326783148993363968], 'int64').reshape((1, 1, 1))  # from PyTorch
np.testing.assert_allclose(actual[0], expected, rtol=0, atol=0, strict=True)
