"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2):
        v0 = F.gaussian_nll_loss(x0, x1, x2, full=False, eps=1e-06, reduction='sum')
        return v0


example = (
    torch.tensor([[7.6, 4.4, -7.5], [-5.4, 5.9, -0.4], [-2.0, 2.3, 3.2], [7.5, -3.0, -0.9]], dtype=torch.float64),
    torch.tensor([[-2.8, 1.0, -6.4], [6.2, -2.0, -8.3], [3.1, -8.3, 7.1], [8.4, -3.7, -1.2]], dtype=torch.float64),
    torch.tensor([[4.9], [3.2], [3.1], [5.9]], dtype=torch.float64),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1', 'x2'])
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_opencv.py"))["load"]
    session = load(path, ['16'], 'cpu', {}, 0)
    actual = session.run({'x0': inputs[0].numpy(), 'x1': inputs[1].numpy(), 'x2': inputs[2].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=1.7e-07, equal_nan=True)
