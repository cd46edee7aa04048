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
        v0 = x0.sigmoid()
        v1 = x0.mul(v0)
        return v0, v1


example = (
    noise(566, 2, 4, 4),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
    session = load(path, ['sigmoid', 'mul'], 'cpu', {}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
    expected = expected[0]
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01, equal_nan=True)
