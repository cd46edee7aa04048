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
        v0 = x0[..., 2:]
        v1 = v0.neg()
        v2 = x0[..., :2]
        v3 = torch.cat([v1, v2], -1)
        v4 = x0.mul(x1)
        v5 = v3.mul(x2)
        v6 = v4.add(v5)
        return v6


example = (
    noise(31, 2, 2, 3, 8),
    noise(6, 1, 1, 3, 8).abs(),
    noise(9, 1, 1, 3, 8),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1', 'x2'])
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_openvino.py"))["load"]
    session = load(path, ['30'], 'cpu', {'precision': 'f32'}, 0)
    actual = session.run({'x0': inputs[0].numpy(), 'x1': inputs[1].numpy(), 'x2': inputs[2].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=4.1e-05, equal_nan=True)
