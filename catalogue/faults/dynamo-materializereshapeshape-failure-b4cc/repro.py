"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnx
import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0.reshape(-1, x0.size(-1))
        return v0


example = (
    torch.full((0, 4), 0, dtype=torch.float64),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True, dynamic_shapes={'x0': {1: 'n0'}})
    onnx.checker.check_model(path, full_check=True)
