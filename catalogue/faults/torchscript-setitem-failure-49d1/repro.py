"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w0 = torch.nn.Parameter(torch.tensor([-0.7]), False)

    def forward(self, x0):
        x0[(slice(-9, -2, None),)] = self.w0
        return x0


example = (
    torch.tensor([[-2.2, 0.0], [-0.8, 0.0], [-0.7, -0.7]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
