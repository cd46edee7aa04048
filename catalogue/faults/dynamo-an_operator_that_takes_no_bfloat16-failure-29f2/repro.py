"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnx
import torch
import torch.nn.functional as F


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = F.hardswish(x0)
        return v0


example = (
    noise(3, 10, 10).to(torch.bfloat16),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    onnx.checker.check_model(path, full_check=True)
