"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0.diagonal()
        return v0


example = (
    torch.tensor([[-torch.inf, -1.6, -torch.inf, -0.5], [-torch.inf, -0.9, -torch.inf, -0.2], [-torch.inf, -0.0, -torch.inf, 0.8], [-torch.inf, -0.0, -torch.inf, -0.7]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=1.1e-05, equal_nan=True)
