"""Fails in its last line while the fault is there."""

import copy
import os
import runpy
import tempfile

import torch


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("w0", torch.tensor(0.5))
        self.register_buffer("w1", torch.tensor(1.4142135))
        self.register_buffer("w2", torch.tensor([[[[[1.0]]]]]))

    def forward(self, x0):
        v0 = x0.mul(self.w0)
        v1 = x0.div(self.w1)
        v2 = torch.erf(v1)
        v3 = v2.add(self.w2)
        v4 = v0.mul(v3)
        return v4


example = (
    noise(189, 2, 3, 4),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    load = runpy.run_path(os.path.join(os.path.dirname(__file__), "on_openvino.py"))["load"]
    session = load(path, ['8'], 'cpu', {'precision': 'f32'}, 0)
    actual = session.run({'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01, equal_nan=True)
