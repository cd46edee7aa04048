"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = torch.full_like(x0, 0.0)
        v1 = torch.full_like(x0, -0.0)
        v2 = v1.__rdiv__(1)
        return v0, v2


example = (
    torch.tensor([[0.5, -0.4, 1.2], [0.1, -0.1, -0.2], [-0.4, -0.1, -1.7]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {})
    expected = expected[1]
    actual = torch.from_numpy(actual[1])
    torch.testing.assert_close(actual[0, 0], expected[0, 0], rtol=1e-05, atol=0, equal_nan=True)
