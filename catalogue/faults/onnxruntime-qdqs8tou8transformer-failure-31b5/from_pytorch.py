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
        v0 = torch.fake_quantize_per_tensor_affine(x0, 0.03125, 0, -128, 127)
        v1 = v0[..., ::2]
        return v1


example = (
    noise(0, 2, 4, 4).abs(),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True, opset_version=21)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
