"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2, x3, x4):
        v0 = F.batch_norm(x0, x1, x2, weight=x3, bias=x4, training=True, momentum=0.0, eps=1e-05)
        return v0


example = (
    torch.tensor([[-8.0], [3.6], [-8.1]]),
    torch.tensor([2.3]),
    torch.tensor([3.3]),
    torch.tensor([-8.5]),
    torch.tensor([-1.8]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy(), 'x2': inputs[2].numpy(), 'x3': inputs[3].numpy(), 'x4': inputs[4].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=0.00011, equal_nan=True)
