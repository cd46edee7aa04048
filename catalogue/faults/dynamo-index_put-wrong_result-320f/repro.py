"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = torch.arange(x0.size(0))
        v1 = x0.index_put((v0,), x1, accumulate=True)
        return v1


example = (
    torch.tensor([[0.1, 1.1, -0.3], [0.2, -0.2, 1.1], [-0.2, 0.3, 0.4], [-0.7, 0.4, -1.0]], dtype=torch.float16),
    torch.tensor([[1.2, -0.4, -0.3], [-0.3, -2.3, -1.1], [-0.1, 0.8, -1.1], [-0.5, -1.1, 1.1]], dtype=torch.float16),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.013, equal_nan=True)
