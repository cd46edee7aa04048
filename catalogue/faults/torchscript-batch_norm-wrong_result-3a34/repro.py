"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2, x3, x4, x5, x6, x7):
        v0 = F.batch_norm(x0, x1, x2, weight=x3, bias=x4, training=True, momentum=0.1, eps=1e-05)
        v1 = F.batch_norm(x5, x1, x2, weight=x6, bias=x7, training=False, momentum=0.1, eps=1e-05)
        return v1


example = (
    torch.tensor([[-8.5], [-1.8]]),
    torch.tensor([2.3]),
    torch.tensor([3.3]),
    torch.tensor([-4.3]),
    torch.tensor([-2.4]),
    torch.tensor([[-8.5], [-1.8]]),
    torch.tensor([-4.3]),
    torch.tensor([-2.4]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1', 'x2', 'x3', 'x4', 'x5', 'x6', 'x7'])
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x1': inputs[1].numpy(), 'x2': inputs[2].numpy(), 'x5': inputs[5].numpy(), 'x6': inputs[6].numpy(), 'x7': inputs[7].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=0.00018, equal_nan=True)
