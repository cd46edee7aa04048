"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = torch.amax(x0)
        return v0


example = (
    torch.tensor([[[[-8.5, -1.8]], [[-4.3, -2.4]]], [[[-8.0, 3.6]], [[-8.1, -0.6]]], [[[3.1, -3.0]], [[5.1, 1.1]]]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
