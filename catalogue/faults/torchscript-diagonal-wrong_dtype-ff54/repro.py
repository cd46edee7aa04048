"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0.diagonal(-1, -1, -3)
        return v0


example = (
    torch.tensor([[[-5, -3], [5, 2], [-2, -5], [0, -5], [-7, 4]], [[-1, 6], [-6, 3], [-1, -3], [0, 0], [-2, 7]], [[1, 12], [-3, 0], [-2, -4], [3, 5], [3, 0]], [[1, 2], [3, -1], [5, -2], [-7, 1], [-2, 3]], [[-1, 9], [1, 0], [-6, -1], [-7, -2], [2, -2]]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
