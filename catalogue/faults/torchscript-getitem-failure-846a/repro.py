"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnx
import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0[..., -2:3:2]
        return v0


example = (
    torch.tensor([[-2, 5, 0, -1, 0], [4, 3, 4, 6, -4]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    onnx.checker.check_model(path, full_check=True)
