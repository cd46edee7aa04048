"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("w0", torch.tensor(9))

    def forward(self, x0):
        v0 = torch.pow(x0, self.w0)
        return v0


example = (
    torch.tensor([[5, 1, 6, 5, 6], [4, 2, 5, 5, 9], [3, 1, 4, 2, 3], [2, 6, 8, 2, 2], [8, 2, 0, 4, 9], [2, 1, 9, 2, 2], [9, 4, 4, 7, 2], [5, 8, 6, 6, 7], [1, 5, 2, 1, 7], [4, 3, 0, 7, 6]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
    session = load(path, ['pow_1'], 'cpu', {}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
