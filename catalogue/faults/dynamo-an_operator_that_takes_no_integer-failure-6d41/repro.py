"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnx
import torch


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("w0", noise(326, 4, 2, 3, 3).mul(4).to(torch.int32))
        self.register_buffer("w1", torch.tensor([-12, 0, 9, 5], dtype=torch.int32))

    def forward(self, x0):
        v0 = torch.conv2d(x0, self.w0, self.w1, padding=0, stride=1, dilation=1, groups=2)
        return v0


example = (
    noise(333, 2, 4, 6, 6).mul(4).to(torch.int32),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    onnx.checker.check_model(path, full_check=True)
