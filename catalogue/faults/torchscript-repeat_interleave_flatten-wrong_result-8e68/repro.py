"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = x0.repeat_interleave(2, -2)
        v1 = x1.flatten(-2)
        return v0, v1


example = (
    torch.tensor([[-0.0]]),
    torch.tensor([[[-0.0]], [[-0.0]]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1'])
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
    expected = expected[1]
    actual = torch.from_numpy(actual[1])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01, equal_nan=True)
