"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import torch


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2):
        v0 = torch.scatter(x0, 0, x1, x2, reduce='add')
        return v0


example = (
    noise(16, 10, 5),
    torch.tensor([[8, 8, 7, 4, 5], [2, 0, 8, 2, 8], [3, 4, 2, 0, 9], [0, 3, 3, 9, 0], [6, 5, 9, 7, 1]], dtype=torch.int32),
    noise(18, 5, 5),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1', 'x2'])
