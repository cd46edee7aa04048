"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import torch


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = torch.repeat_interleave(x0, repeats=x1, dim=0, output_size=6)
        return v0


example = (
    torch.tensor([[-8.5], [-1.8], [-4.3], [-2.4]]),
    torch.tensor([0, 1, 2, 3]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
