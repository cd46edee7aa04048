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
    def __init__(self):
        super().__init__()
        self.w0 = torch.nn.Parameter(torch.tensor([-1.7, 0.6, 0.1, -0.4], dtype=torch.float16), False)
        self.w1 = torch.nn.Parameter(torch.tensor([-0.8, 0.4, 0.7, -0.4], dtype=torch.float16), False)

    def forward(self, x0):
        v0 = F.layer_norm(x0, (4,), weight=self.w0, bias=self.w1, eps=0.5)
        return v0


example = (
    noise(4, 2, 3, 4).to(torch.float16),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
    session = load(path, ['3'], 'cpu', {}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
