"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0):
        v0, v1 = F.max_pool1d_with_indices(x0, (3,), stride=None, padding=(1,), dilation=1, ceil_mode=False, return_indices=True)
        return v1


example = (
    torch.tensor([[[-8.5, -1.8, -4.3], [-2.4, -8.0, 3.6]], [[-8.1, -0.6, 3.1], [-3.0, 5.1, 1.1]]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
    session = load(path, ['getitem_1'], 'cpu', {}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
