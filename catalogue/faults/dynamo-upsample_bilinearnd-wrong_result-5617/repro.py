"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = F.interpolate(x0, size=(3, 3), scale_factor=None, mode='bilinear', align_corners=True, recompute_scale_factor=None, antialias=False)
        return v0


example = (
    torch.tensor([[[[5, 1, 6, 5], [6, 4, 2, 5], [5, 9, 3, 1], [4, 2, 3, 2]], [[6, 8, 2, 2], [8, 2, 0, 4], [9, 2, 1, 9], [2, 2, 9, 4]], [[4, 7, 2, 5], [8, 6, 6, 7], [1, 5, 2, 1], [7, 4, 3, 0]]], [[[7, 6, 9, 3], [3, 9, 0, 1], [2, 9, 7, 8], [6, 3, 4, 8]], [[5, 1, 5, 6], [4, 2, 9, 3], [5, 9, 7, 9], [9, 4, 9, 8]], [[7, 4, 5, 2], [8, 8, 8, 8], [4, 4, 2, 3], [9, 1, 2, 7]]]], dtype=torch.uint8),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
