"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = torch.logaddexp(x0, x1)
        return v0


example = (
    torch.tensor([0.0, 0.0, 0.0, 0.0, -22.0]),
    torch.full((5,), 0.0),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual[4], expected[4], rtol=1e-05, atol=1.1e-12, equal_nan=True)
