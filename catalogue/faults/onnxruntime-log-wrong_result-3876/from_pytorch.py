"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = F.logsigmoid(x0)
        return v0


example = (
    torch.tensor([-8.5, -1.8, -4.3, -2.4, -8.0, 3.6, -8.1, -0.6, 3.1, -3.0, 5.1, 1.1, 4.9, 5.8, -4.0, 3.3, -3.9, 2.8, -4.7, 4.2]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=4.5e-05, equal_nan=True)
