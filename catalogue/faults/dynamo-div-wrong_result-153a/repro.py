"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = x0.div(x1, rounding_mode='floor')
        return v0


example = (
    torch.tensor([[36028797018963968, 36028797018963974, 36028797018963969, 36028797018963965], [36028797018963969, 36028797018963963, 36028797018963969, 36028797018963964], [36028797018963968, 36028797018963975, 36028797018963972, 36028797018963973]]),
    torch.tensor([[4, 8, 10, 3], [3, 3, 1, 4], [7, 3, 10, 2]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
