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
        self.register_buffer("w0", torch.full((4, 1, 2), 0.0))
        self.register_buffer("w1", torch.full((4, 1, 3), 0.0))
        self.w2 = torch.nn.Parameter(noise(0, 12, 2), False)
        self.w3 = torch.nn.Parameter(noise(1, 12, 2), False)
        self.w4 = torch.nn.Parameter(torch.tensor([[0.1, -0.4, 0.3], [-0.2, -0.5, -0.3]]), False)
        self.w5 = torch.nn.Parameter(noise(3, 12, 2), False)
        self.w6 = torch.nn.Parameter(noise(4, 12, 2), False)
        self.w7 = torch.nn.Parameter(torch.tensor([[0.4, 0.2, 0.4], [-0.4, 0.5, 0.2]]), False)
        self.w8 = torch.nn.Parameter(noise(6, 12, 4), False)
        self.w9 = torch.nn.Parameter(noise(7, 12, 2), False)
        self.w10 = torch.nn.Parameter(torch.tensor([[-0.0, -0.1, 0.5], [0.1, 0.4, -0.4]]), False)
        self.w11 = torch.nn.Parameter(noise(9, 12, 4), False)
        self.w12 = torch.nn.Parameter(noise(10, 12, 2), False)
        self.w13 = torch.nn.Parameter(torch.tensor([[-0.1, 0.4, -0.4], [0.3, 0.1, -0.4]]), False)

    def forward(self, x0):
        v0, v1, v2 = torch.lstm(x0, (self.w0, self.w1), [self.w2, self.w3, self.w4, self.w5, self.w6, self.w7, self.w8, self.w9, self.w10, self.w11, self.w12, self.w13], False, 2, 0.0, False, True, True)
        return v2


example = (
    torch.tensor([[[-4.9, -5.2], [6.3, -3.5]]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    onnx.checker.check_model(path, full_check=True)
