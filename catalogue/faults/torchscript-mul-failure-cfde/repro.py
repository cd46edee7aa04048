"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0.mul(True)
        return v0


example = (
    torch.tensor([[0.6, -0.0, 1.1, 0.6], [0.2, 0.7, -0.2, 0.4], [-1.2, 1.2, -0.5, 1.1]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
