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
        self.register_buffer("w0", torch.full((4, 0), 0, dtype=torch.float32))
        self.register_buffer("w1", torch.full((0, 2), 0, dtype=torch.float32))

    def forward(self, x0):
        v0 = torch.linalg.multi_dot([x0, self.w0, self.w1])
        return v0


example = (
    noise(2, 5, 4),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
    session = load(path, ['view'], 'cpu', {}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
