"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import torch


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = torch.diagonal_scatter(x0, x1, 2, 0, 1)
        return v0


example = (
    noise(12, 10, 10, 10),
    noise(13, 10, 8),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
