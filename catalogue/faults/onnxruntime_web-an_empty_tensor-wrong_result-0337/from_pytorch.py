"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2):
        v0 = torch.addmm(x0, x1, x2, alpha=0.6, beta=0.2)
        return v0


example = (
    noise(6, 5, 10),
    torch.full((5, 0), 0, dtype=torch.float32),
    torch.full((0, 10), 0, dtype=torch.float32),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1', 'x2'])
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_web.py"))["load"]
    session = load(path, ['3'], 'wasm', {}, 0)
    actual = session.run({'x0': inputs[0].numpy(), 'x1': inputs[1].numpy(), 'x2': inputs[2].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=3.7e-06, equal_nan=True)
