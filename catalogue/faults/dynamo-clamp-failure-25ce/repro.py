"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0.clamp(-1.5, 2)
        return v0


example = (
    torch.full((3,), -1.0),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
