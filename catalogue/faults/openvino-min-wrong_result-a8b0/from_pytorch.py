"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("w0", torch.tensor([[[2.0]]], dtype=torch.float16))
        self.register_buffer("w1", torch.tensor(2.0, dtype=torch.float16))

    def forward(self, x0):
        v0 = x0.maximum(self.w0)
        v1 = v0.minimum(self.w1)
        return v1


example = (
    torch.tensor([[-3.1, -3.7, -2.1, -0.4], [2.9, -1.3, -6.5, 2.2], [-2.6, -5.1, 4.4, -1.9]], dtype=torch.float16),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_openvino.py"))["load"]
    session = load(path, ['4'], 'cpu', {'precision': 'f32'}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01, equal_nan=True)
