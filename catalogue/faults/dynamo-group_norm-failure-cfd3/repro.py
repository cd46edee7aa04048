"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2):
        v0 = F.group_norm(x0, 1, weight=x1, bias=x2, eps=1e-05)
        return v0


example = (
    torch.full((0, 2), 0, dtype=torch.float32),
    torch.tensor([-8.5, -1.8]),
    torch.tensor([-4.3, -2.4]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True, opset_version=21)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy(), 'x2': inputs[2].numpy()})
