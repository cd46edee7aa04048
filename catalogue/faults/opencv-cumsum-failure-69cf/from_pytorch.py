"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0.diagonal(-1, 1, 2)
        return v0


example = (
    torch.tensor([[[0.0]]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
    session = load(path, ['32'], 'cpu', {}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
