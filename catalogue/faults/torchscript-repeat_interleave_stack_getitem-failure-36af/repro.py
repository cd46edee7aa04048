"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnx
import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("w0", torch.tensor([0]))

    def forward(self, x0, x1, x2, x3):
        v0 = x0.repeat_interleave(1, -3)
        v1 = torch.stack([x1, x2], -3)
        v2 = v1[self.w0, 0]
        v3 = torch.stack([v2, x3], 2)
        return v0, v3


example = (
    torch.tensor([[[[0.1, 0.0], [0.1, 0.0]]]]),
    torch.tensor([[[[0.1, 0.0], [0.1, 0.0]]]]),
    torch.tensor([[[[0.5, 0.2], [0.5, 0.2]]]]),
    torch.tensor([[[[0.1, -0.8], [0.1, -0.8]], [[-0.1, 0.2], [-0.1, 0.2]]]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1', 'x2', 'x3'])
    onnx.checker.check_model(path, full_check=True)
