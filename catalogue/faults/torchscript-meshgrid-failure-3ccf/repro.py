"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        [v0] = torch.meshgrid(x0, indexing='xy')
        return v0


example = (
    torch.tensor([-8.5, -1.8, -4.3]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
