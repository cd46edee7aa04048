"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = x0.unfold(-3, 2, 2)
        v0.masked_fill_(x1, 1)
        x0.fill_(0)
        return x0


example = (
    torch.tensor([[[[-0.3]], [[-1.2]], [[1.5]]], [[[2.1]], [[-0.6]], [[1.0]]]]),
    torch.tensor([True, True]),
)
inputs = (
    torch.tensor([[[[-0.34292427]], [[-0.021038622]], [[-0.98882043]], [[-1.1723406]], [[1.4833648]], [[1.2733214]]], [[[2.033505]], [[1.3190198]], [[-0.7258389]], [[-0.62422884]], [[1.016617]], [[1.1296757]]]]),
    example[1],
)

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True, dynamic_shapes={'x0': {1: 'n0'}, 'x1': None})
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01, equal_nan=True)
