"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch
import torch.nn.functional as F


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2):
        v0 = F.binary_cross_entropy_with_logits(x0, x1, weight=x2, size_average=None, reduce=None, reduction='none', pos_weight=None)
        return v0


example = (
    torch.tensor([[-8.5, -1.8, -4.3, -2.4, -8.0], [3.6, -8.1, -0.6, 3.1, -3.0], [5.1, 1.1, 4.9, 5.8, -4.0], [3.3, -3.9, 2.8, -4.7, 4.2], [1.8, -3.5, -4.4, 2.3, 8.4]]),
    noise(8, 5, 5).abs(),
    torch.tensor([[5.8, -4.0, 3.3, -3.9, 2.8]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1', 'x2'])
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy(), 'x2': inputs[2].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=0.00043, equal_nan=True)
