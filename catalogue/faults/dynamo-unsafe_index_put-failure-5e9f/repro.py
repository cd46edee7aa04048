"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnx
import torch


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0.unfold(-2, 2, 2)
        v0.fill_(0.0)
        return x0


example = (
    noise(1, 3, 3, 2).to(torch.float16).abs(),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    onnx.checker.check_model(path, full_check=True)
