"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = F.max_unpool1d(x0, x1, 3, stride=None, padding=(1,), output_size=(1, 2, 6))
        return v0


example = (
    torch.tensor([[[6.2, 8.2], [2.6, 3.7]]], dtype=torch.float16),
    torch.tensor([[[0, 2], [1, 3]]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
    session = load(path, ['squeeze'], 'cpu', {}, 0)
    actual = session.run({'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
