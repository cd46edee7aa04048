"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0, v1 = torch.unravel_index(x0, shape=(1073741824, 4))
        return v1


example = (
    torch.tensor([[3, 8, 13], [0, 5, 10]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
    session = load(path, ['getitem_1'], 'cpu', {}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
