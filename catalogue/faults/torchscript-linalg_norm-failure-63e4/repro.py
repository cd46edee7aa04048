"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = torch.linalg.norm(x0, 0, keepdim=True)
        return v0


example = (
    torch.full((0,), 0, dtype=torch.float32),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
