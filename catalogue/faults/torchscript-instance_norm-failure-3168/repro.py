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
    def forward(self, x0, x1, x2, x3):
        v0 = F.instance_norm(x0, running_mean=x1, running_var=x2, weight=x3, bias=None, use_input_stats=True, momentum=0.1, eps=1e-05)
        return v0


example = (
    noise(31, 3, 2, 3, 4),
    torch.tensor([0.3, 3.6]),
    torch.tensor([2.3, 3.3]),
    torch.tensor([-5.6, 0.3]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1', 'x2', 'x3'])
    onnx.checker.check_model(path, full_check=True)
