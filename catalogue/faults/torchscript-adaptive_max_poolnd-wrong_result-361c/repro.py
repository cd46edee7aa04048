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
    def forward(self, x0):
        v0 = F.adaptive_max_pool2d(x0, (5, 2), return_indices=False)
        return v0


example = (
    noise(760, 4, 7, 5),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01, equal_nan=True)
