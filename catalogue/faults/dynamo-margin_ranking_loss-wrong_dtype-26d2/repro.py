"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2):
        v0 = F.margin_ranking_loss(x0, x1, x2, margin=0.0, size_average=None, reduce=None, reduction='sum')
        return v0


example = (
    torch.tensor([-8.5, -1.8, -4.3, -2.4, -7.9], dtype=torch.float16),
    torch.tensor([3.6, -8.1, -0.6, 3.1, -3.0], dtype=torch.float16),
    torch.tensor([5.1, 1.1, 4.9, 5.8, -4.0], dtype=torch.float16),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy(), 'x2': inputs[2].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.27, equal_nan=True)
