"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch
import torch.nn.functional as F


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = F.cross_entropy(x0, x1, weight=None, size_average=None, ignore_index=1, reduce=None, reduction='none', label_smoothing=0.15)
        return v0


example = (
    noise(2, 2, 3, 5, 5),
    torch.tensor([[[0, 1, 1, 0, 2], [1, 1, 1, 2, 2], [2, 1, 1, 1, 0], [1, 2, 0, 0, 0], [1, 0, 1, 2, 1]], [[0, 1, 2, 1, 1], [2, 1, 0, 0, 1], [1, 0, 2, 1, 0], [0, 2, 2, 1, 0], [1, 0, 1, 1, 1]]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=2.2e-05, equal_nan=True)
