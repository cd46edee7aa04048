"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = x0.fmod(x1)
        return v0


example = (
    torch.tensor([[36028797018963965, 36028797018963962, 36028797018963965, 36028797018963967], [36028797018963974, 36028797018963976, 36028797018963973, 36028797018963971], [36028797018963962, 36028797018963965, 36028797018963967, 36028797018963962]]),
    torch.tensor([[2, 2, 1, 5], [2, 4, 1, 12], [5, 1, 5, 2]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
    session = load(path, ['fmod'], 'cpu', {}, 0)
    actual = session.run({'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
