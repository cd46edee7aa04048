"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnx
import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = F.cross_entropy(x0, x1, weight=None, size_average=None, ignore_index=-100, reduce=None, reduction='mean', label_smoothing=0.0)
        return v0


example = (
    torch.tensor([[-8.5, -1.8, -4.3], [-2.4, -8.0, 3.6]]),
    torch.tensor([[0.1, 0.5, 0.7], [0.3, 0.8, 0.6]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1'])
    onnx.checker.check_model(path, full_check=True)
