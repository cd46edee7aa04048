"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w0 = torch.nn.Parameter(noise(88, 4, 4, 1, 1, 1), False)
        self.w1 = torch.nn.Parameter(torch.tensor([-2.3]), False)
        self.w2 = torch.nn.Parameter(torch.tensor([[[[[[-0.2]]], [[[0.0]]], [[[0.6]]], [[[1.1]]]]]]), False)

    def forward(self, x0):
        v0 = torch.conv3d(x0, self.w0, None, padding=1, stride=1, dilation=1, groups=1)
        v1 = v0.mul(self.w1)
        v2 = v1.add(self.w2)
        return v2


example = (
    noise(12, 2, 4, 6, 6, 6),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
    session = load(path, ['add'], 'cpu', {}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01, equal_nan=True)
