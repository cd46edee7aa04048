"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = torch.amin(x0, (1, 3), False)
        return v0


example = (
    torch.tensor([[[[-8.5, -1.8]], [[-4.3, -2.4]]], [[[torch.inf, 3.6]], [[torch.inf, -0.6]]], [[[torch.inf, torch.inf]], [[torch.inf, torch.inf]]]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_openvino.py"))["load"]
    session = load(path, ['2'], 'cpu', {'precision': 'f32'}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual[2, 0], expected[2, 0], rtol=1e-05, atol=5.4e-05, equal_nan=True)
