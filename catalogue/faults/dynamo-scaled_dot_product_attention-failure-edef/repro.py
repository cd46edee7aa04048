"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import torch
import torch.nn.functional as F


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2, x3):
        v0 = F.scaled_dot_product_attention(x0, x1, x2, enable_gqa=True, attn_mask=x3)
        return v0


example = (
    noise(402, 2, 4, 3, 8),
    noise(932, 2, 4, 1, 8),
    noise(825, 2, 4, 1, 4),
    torch.tensor([[-0.8], [0.4], [1.3]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True, opset_version=23)
