"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnx
import torch


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = torch.fake_quantize_per_tensor_affine(x0, 0.125, 128, 0, 255)
        return v0


example = (
    noise(2, 2, 4, 4).to(torch.float16).abs(),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
    onnx.checker.check_model(path, full_check=True)
