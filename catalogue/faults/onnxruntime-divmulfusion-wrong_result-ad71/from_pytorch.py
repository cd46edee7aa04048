"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("w0", torch.tensor([[[1.0]]]))

    def forward(self, x0, x1):
        v0 = torch.div(self.w0, x0)
        v1 = v0.mul(x1)
        return v1


example = (
    torch.tensor([[1.1, 1.1, 1.7, 1.9], [1.7, 1.4, 1.9, 1.4], [1.1, 2.7, 1.6, 1.2]]),
    torch.tensor([[0.7, 0.8, -1.2, 0.3], [0.4, 0.4, 0.7, -0.6], [0.0, -2.2, 0.4, -0.9]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1'])
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01, equal_nan=True)
