"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import torch


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2):
        v0 = x0.unsqueeze(0)
        v1 = x1.reshape((x1.size(0), -1))
        v2 = x1.permute([3, 0, 2, 1, 4])
        v3 = v2.transpose(-5, -2)
        v3.masked_fill_(x2, 3)
        v3.fill_(0.5)
        v1[2::2, None] = 0
        return v3


example = (
    noise(0, 6, 3, 4, 3),
    noise(3, 2, 6, 3, 4, 3),
    noise(887, 6, 2, 3, 4, 3) > 0,
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
