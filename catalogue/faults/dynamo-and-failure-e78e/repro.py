"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0.__and__((x0.size(0)))
        return v0


example = (
    torch.tensor([[1, 7, -3, 0], [-2, -1, 4, 3], [-3, -1, 8, 2]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True, dynamic_shapes={'x0': {0: 'n0', 1: 'n1'}})
