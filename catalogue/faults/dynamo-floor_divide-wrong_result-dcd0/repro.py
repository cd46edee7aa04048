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
        v0 = x0[:((x0.size(0) + -7) // 2)]
        return v0


example = (
    noise(78, 3, 5),
)
inputs = (
    torch.tensor([[-0.6577337, -1.0535811, -0.17305885, -1.3264358, 0.840653], [-0.6201546, -1.2270522, -0.21990368, -1.3839712, 0.77287656], [-0.5284975, -1.6230416, 1.6625574, 0.77065897, -0.17057861], [-0.36109725, -1.6082463, 1.8635241, 0.51830506, 0.07554968], [0.007463664, -0.49198982, 1.3827435, -0.4200238, 0.11302899], [-0.3286146, -0.68291456, 1.2735472, -0.5960807, 0.47935835]]),
)

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True, dynamic_shapes={'x0': {0: 'n0', 1: 'n1'}})
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01, equal_nan=True)
