"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = x0.clamp(min=x1)
        return v0


example = (
    torch.tensor([[4294967297, 4294967294, 4294967301, 4294967298], [4294967299, 4294967293, 4294967302, 4294967298], [4294967299, 4294967293, 4294967304, 4294967296]]),
    torch.tensor([[1, 3, 3, 2], [2, 2, 1, 2], [1, 4, 3, 1]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1'], opset_version=11)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
