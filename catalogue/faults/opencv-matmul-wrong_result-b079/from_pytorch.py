"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch
import torch.nn.functional as F


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w0 = torch.nn.Parameter(noise(526, 8, 8), False)
        self.w1 = torch.nn.Parameter(torch.tensor([1.2, -1.3, 1.0, 0.6, 2.1, 0.6, 0.7, -0.1]), False)
        self.w2 = torch.nn.Parameter(noise(869, 8, 8), False)
        self.w3 = torch.nn.Parameter(torch.tensor([0.7, -1.2, -0.8, -0.3, -0.9, -0.5, -0.6, 1.6]), False)
        self.w4 = torch.nn.Parameter(noise(214, 8, 8), False)
        self.w5 = torch.nn.Parameter(torch.tensor([0.4, -0.3, 0.2, 1.0, 0.0, 0.1, -1.4, -0.7]), False)
        self.w6 = torch.nn.Parameter(noise(117, 2, 1, 4, 4), False)

    def forward(self, x0):
        v0 = F.linear(x0, self.w0, self.w1)
        v1 = v0.view(x0.size(0), -1, 2, 4)
        v2 = v1.transpose(1, 2)
        v3 = F.linear(x0, self.w2, self.w3)
        v4 = v3.view(x0.size(0), -1, 2, 4)
        v5 = v4.transpose(1, 2)
        v6 = F.linear(x0, self.w4, self.w5)
        v7 = v6.view(x0.size(0), -1, 2, 4)
        v8 = v7.transpose(1, 2)
        v9 = v5.transpose(-1, -2)
        v10 = v2.matmul(v9)
        v11 = v10.div(20)
        v12 = v11.add(self.w6)
        v13 = v12.softmax(-2)
        v14 = v13.matmul(v8)
        v15 = v14.transpose(1, 2)
        v16 = v15.flatten(2)
        return v16


example = (
    noise(106, 2, 4, 8),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
    session = load(path, ['_unsafe_view'], 'cpu', {}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=3.2e-05, equal_nan=True)
