"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0.__rsub__(0.5)
        return v0


example = (
    torch.tensor([[[2, 2], [2, 2], [-5, 2], [-5, 1], [0, 2], [2, 1]], [[2, 1], [-5, -6], [2, 2], [2, 2], [0, 2], [3, -4]], [[2, 2], [2, -2], [2, 5], [0, 2], [5, 2], [-7, 2]], [[2, 2], [2, 2], [4, 2], [4, 2], [2, -5], [2, 0]], [[-2, 0], [2, 2], [3, -3], [2, 2], [-7, 2], [3, 0]]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
