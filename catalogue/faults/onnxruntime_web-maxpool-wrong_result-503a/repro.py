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
        v0 = F.pad(x0, [1, 2, 1, 0, 1, 2], mode='constant', value=0)
        v1 = F.max_pool3d(v0, 3, stride=1, padding=0, dilation=1, ceil_mode=False, return_indices=False)
        return v1


example = (
    noise(304, 2, 16, 6, 6, 6),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_web.py"))["load"]
    session = load(path, ['max_pool3d'], 'wasm', {}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=2.5e-05, equal_nan=True)
