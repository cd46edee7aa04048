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
    def forward(self, x0):
        v0 = F.interpolate(x0, size=None, scale_factor=2, mode='nearest', align_corners=None, recompute_scale_factor=None, antialias=False)
        return v0


example = (
    noise(0, 3, 4, 2),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
    session = load(path, ['5'], 'cpu', {}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
