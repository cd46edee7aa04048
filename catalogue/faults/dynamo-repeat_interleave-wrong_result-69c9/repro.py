"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0.repeat_interleave((x0.size(2)), -1)
        return v0


example = (
    noise(677, 2, 6, 4),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True, dynamic_shapes={'x0': {0: 'n0', 1: 'n1', 2: 'n2'}})
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01, equal_nan=True)
