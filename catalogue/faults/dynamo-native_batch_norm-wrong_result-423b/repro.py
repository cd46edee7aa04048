"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2, x3, x4):
        v0, v1, v2 = torch.native_batch_norm(x0, x1, x2, x3, x4, False, -1.2, 1e-05)
        return v1


example = (
    noise(0, 3, 2, 4),
    torch.tensor([-8.5, -1.8]),
    torch.tensor([-4.3, -2.4]),
    torch.tensor([0.5, 6.3]),
    torch.tensor([0.5, 4.2]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy(), 'x2': inputs[2].numpy(), 'x3': inputs[3].numpy(), 'x4': inputs[4].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01, equal_nan=True)
