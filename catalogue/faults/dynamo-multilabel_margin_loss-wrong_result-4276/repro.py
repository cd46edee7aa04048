"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = F.multilabel_margin_loss(x0, x1, size_average=None, reduce=None, reduction='none')
        return v0


example = (
    torch.tensor([-0.3, 7.1, 7.8, 3.5, -5.1, 7.9, -3.1, 8.7, 4.8, -1.8]),
    torch.tensor([4, 8, 1, 7, 1, 8, 2, 6, 2, 4]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01, equal_nan=True)
