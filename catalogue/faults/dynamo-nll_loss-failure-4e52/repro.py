"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnx
import torch
import torch.nn.functional as F


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = F.nll_loss(x0, x1, weight=None, size_average=None, ignore_index=-100, reduce=None, reduction='none')
        return v0


example = (
    noise(0, 15, 4),
    torch.tensor([2, 1, 2, 2, 1, 1, 3, 2, 1, 0, 0, 0, 3, 3, 2]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True, dynamic_shapes={'x0': {0: 'n0', 1: 'n1'}, 'x1': {0: 'n0'}})
    onnx.checker.check_model(path, full_check=True)
