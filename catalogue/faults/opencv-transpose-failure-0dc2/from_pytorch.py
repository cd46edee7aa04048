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
        self.register_buffer("w0", torch.tensor([[[[[20.0]]]]], dtype=torch.float16))

    def forward(self, x0, x1):
        v0 = x0.div(self.w0)
        v1 = v0.softmax(-1)
        v2 = v1.matmul(x1)
        v3 = v2.transpose(1, 2)
        return v3


example = (
    noise(10, 2, 2, 4, 4).to(torch.float16),
    noise(8, 2, 2, 4, 4).to(torch.float16),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
    session = load(path, ['transpose'], 'cpu', {}, 0)
    actual = session.run({'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
