"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnx
import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0.cos()
        return v0


example = (
    torch.tensor([[[3, 2, 1, -1, 3, 2, 1, -1], [8, -2, 1, 0, 8, -2, 1, 0], [5, 1, -2, 3, 5, 1, -2, 3]], [[-3, -1, 0, -8, -3, -1, 0, -8], [2, 0, 0, -5, 2, 0, 0, -5], [0, 4, 3, 5, 0, 4, 3, 5]]], dtype=torch.int32),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    onnx.checker.check_model(path, full_check=True)
