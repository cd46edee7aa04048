"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2):
        v0 = F.batch_norm(x0, x1, x2, weight=None, bias=None, training=True, momentum=0.1, eps=1e-05)
        return v0


example = (
    torch.full((0,), 0, dtype=torch.float16),
    torch.full((0,), 0, dtype=torch.float16),
    torch.full((0,), 0, dtype=torch.float16),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1', 'x2'])
