"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("w0", torch.tensor([[[[1.3, -2.4]], [[-0.5, -0.7]]], [[[-1.1, -0.4]], [[-2.5, 1.0]]], [[[0.0, 0.4]], [[0.2, -0.5]]]]))

    def forward(self, x0):
        self.w0.add_(x0)
        return self.w0


example = (
    torch.tensor([[[[0.0, -0.2]], [[-0.9, -0.7]]], [[[0.2, -0.3]], [[0.9, 0.5]]], [[[0.2, -0.4]], [[-1.2, -0.4]]]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=1.4e-05, equal_nan=True)
