"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnx
import torch


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = torch.einsum('...ik, ...j -> ij', [x0, x1])
        return v0


example = (
    torch.tensor([[[-3.9, 2.8, -4.7], [4.2, 1.8, -3.5]]]),
    torch.tensor([-8.5, -1.8, -4.3]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    onnx.checker.check_model(path, full_check=True)
