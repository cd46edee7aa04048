"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnx
import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0.bfloat16(memory_format=torch.contiguous_format)
        return v0


example = (
    torch.tensor(-8, dtype=torch.int32),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'], opset_version=11)
    onnx.checker.check_model(path, full_check=True)
