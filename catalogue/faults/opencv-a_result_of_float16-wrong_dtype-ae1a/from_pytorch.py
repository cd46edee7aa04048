"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = torch.cat((x0,), 0)
        return v0


example = (
    torch.full((2, 0, 3), 0, dtype=torch.float16),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
    session = load(path, ['cat'], 'cpu', {}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01, equal_nan=True)
