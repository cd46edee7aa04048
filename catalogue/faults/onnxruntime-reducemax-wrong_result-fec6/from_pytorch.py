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
        v0 = torch.amax(x0, (0, 1), False)
        return v0


example = (
    noise(21, 3, 5),
)
inputs = (
    torch.tensor([[-torch.inf, -1.7658259, -4.3228045, -2.400456, -7.950587], [3.6116052, torch.nan, -0.57349384, 3.1285105, -3.0336847], [5.106745, 1.1351377, torch.nan, 5.7744465, -3.973022]]),
)

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=0, equal_nan=True)
