"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0.sin()
        return v0


example = (
    noise(0, 2, 3, 8).to(torch.float64),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
    session = load(path, ['sin'], 'cpu', {}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=1.9e-09, equal_nan=True)
