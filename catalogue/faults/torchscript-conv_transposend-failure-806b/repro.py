"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w0 = torch.nn.Parameter(noise(135, 4, 2, 1, 2, 1), False)

    def forward(self, x0):
        v0 = torch.conv_transpose3d(x0, self.w0, None, (2, 1, 2), (1, 1, 1), (0, 1, 1), 2, (2, 2, 2))
        return v0


example = (
    noise(555, 2, 4, 8, 6, 5),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
