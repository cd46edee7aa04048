"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnx
import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = F.unfold(x0, (2, 2), dilation=2, padding=0, stride=2)
        return v0


example = (
    torch.full((0, 1, 5, 5), 0, dtype=torch.float32),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    onnx.checker.check_model(path, full_check=True)
