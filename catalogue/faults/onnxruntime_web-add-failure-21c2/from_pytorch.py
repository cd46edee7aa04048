"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("w0", torch.tensor([[[-1.1, 0.5, -0.9], [-0.5, 0.2, -0.4], [-1.1, 0.3, 0.9]]]))

    def forward(self, x0):
        v0 = F.max_pool1d(self.w0, 2, stride=2, padding=1, dilation=1, ceil_mode=True, return_indices=False)
        v1 = v0.add(x0)
        return v1


example = (
    torch.tensor(-1.2),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_web.py"))["load"]
    session = load(path, ['3'], 'wasm', {}, 0)
