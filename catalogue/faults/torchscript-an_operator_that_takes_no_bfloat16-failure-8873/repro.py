"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnx
import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2):
        v0 = F.nll_loss(x0, x1, weight=x2, size_average=None, ignore_index=-100, reduce=None, reduction='none')
        return v0


example = (
    torch.tensor([[-8.5, -1.796875, -4.3125], [-2.40625, -7.90625, 3.59375]], dtype=torch.bfloat16),
    torch.tensor([0, 0]),
    torch.tensor([-2.90625, -6.0, -1.8984375], dtype=torch.bfloat16),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1', 'x2'])
    onnx.checker.check_model(path, full_check=True)
