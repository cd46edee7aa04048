"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0.div(1.000005)
        return v0


example = (
    torch.tensor(1.0, dtype=torch.float64),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=2e-09, equal_nan=True)
