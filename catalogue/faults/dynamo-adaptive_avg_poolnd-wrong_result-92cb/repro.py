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
        v0 = torch.adaptive_avg_pool1d(x0, 3)
        return v0


example = (
    noise(0, 1, 3, 5),
)
inputs = (
    torch.tensor([[[-5.6569805, -4.9276567, -2.594508, -1.2560996, -0.55157226, 3.2919228, 3.979176, -3.4282317], [1.2981073, 2.344242, -7.4106846, -7.395789, 6.6661425, 1.157125, 2.6310415, 7.2263145], [0.8674928, 1.1997341, 0.8198323, 1.2421306, 5.3508077, 6.819524, 5.7954226, -3.892221]]]),
)

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True, dynamic_shapes={'x0': {1: 'n0', 2: 'n1'}})
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=4e-05, equal_nan=True)
