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
        v0 = F.avg_pool2d(x0, 3, 2, 1, True, True)
        return v0


example = (
    noise(0, 2, 16, 2, 2),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_openvino.py"))["load"]
    session = load(path, ['avg_pool2d'], 'cpu', {'precision': 'f32'}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=4.2e-06, equal_nan=True)
