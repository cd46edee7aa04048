"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("w0", torch.tensor([[[2.0]]]))
        self.register_buffer("w1", torch.tensor(1.0))

    def forward(self, x0):
        v0 = x0.minimum(self.w0)
        v1 = v0.maximum(self.w1)
        return v1


example = (
    torch.tensor([[3.3, -2.1, -0.1, 2.4], [-0.8, 0.7, 1.9, -3.1], [-2.6, -2.7, 1.3, -2.7]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01, equal_nan=True)
