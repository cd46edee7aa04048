"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnx
import torch


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = torch.masked_select(x0, x1)
        return v0


example = (
    torch.tensor([-8.5, -1.8, -4.3, -2.4, -7.9, 3.6, -8.1, -0.6, 3.1, -3.0], dtype=torch.float16),
    torch.tensor([[True, False, False, False, False, False, True, False, True, False], [False, True, True, False, False, False, False, False, True, False], [True, True, False, True, False, False, False, True, False, True], [True, True, True, True, False, True, True, False, True, False], [False, False, False, False, False, True, True, True, True, False], [False, False, False, False, True, True, False, True, True, True], [True, True, True, False, True, False, True, True, True, True], [True, False, True, True, True, False, False, True, True, False], [True, False, False, False, False, False, True, False, True, True], [False, False, False, True, True, False, False, True, True, False]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1'])
    onnx.checker.check_model(path, full_check=True)
