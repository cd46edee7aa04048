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
        self.w0 = torch.nn.Parameter(torch.tensor([1.6, -0.8, -0.8, 0.9]), False)
        self.w1 = torch.nn.Parameter(torch.tensor([-0.6, 0.7, -1.5, -1.1]), False)
        self.w2 = torch.nn.Parameter(torch.tensor([3.3, 1.8, 1.3, 0.9]), False)
        self.w3 = torch.nn.Parameter(torch.tensor([1.2, -1.6, -0.0, -1.0]), False)
        self.w4 = torch.nn.Parameter(torch.tensor([0.1, -1.2, 0.8, -0.8]), False)

    def forward(self, x0):
        v0 = x0.matmul(self.w0)
        v1 = F.batch_norm(v0, self.w1, self.w2, weight=self.w3, bias=self.w4, training=False, momentum=0.1, eps=1e-05)
        return v1


example = (
    noise(275, 1, 4, 4),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_openvino.py"))["load"]
    session = load(path, ['7'], 'cpu', {'precision': 'f32'}, 0)
