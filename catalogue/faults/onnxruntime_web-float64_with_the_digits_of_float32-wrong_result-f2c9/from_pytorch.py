"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = x0.matmul(x1)
        v1 = v0.div(20)
        return v1


example = (
    noise(2, 2, 2, 4, 4).to(torch.float64),
    noise(9, 2, 2, 4, 4).to(torch.float64),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_web.py"))["load"]
    session = load(path, ['div'], 'wasm', {}, 0)
    actual = session.run({'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=3.3e-10, equal_nan=True)
