"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = torch.pow((x0.size(-2)), x1)
        return v0


example = (
    torch.tensor([[-3, 4, 2, -1], [-1, -1, 0, -4], [9, 4, 11, -10]]),
    torch.tensor([[0, 3, 2, 0], [0, 0, 0, 0], [3, 3, 3, 0]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True, dynamic_shapes={'x0': {0: 'n0', 1: 'n1'}, 'x1': {0: 'n0', 1: 'n1'}})
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
