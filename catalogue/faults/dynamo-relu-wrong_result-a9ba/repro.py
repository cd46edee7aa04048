"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0.clamp(0, -2)
        v1 = F.relu(v0)
        return v1


example = (
    torch.tensor([[9, 0, -18, 12], [6, 3, -3, -18], [6, -27, -12, -33]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
