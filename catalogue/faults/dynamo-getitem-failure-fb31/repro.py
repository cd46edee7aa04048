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
        v0 = x0[(slice(-2, None, None),)]
        v1 = v0.reshape((-1,))
        v2 = v1.unsqueeze(0)
        v3 = v2.expand(1, -1)
        v4 = v3.clone()
        v5 = v4.repeat_interleave(2, 0)
        v6 = v5.unsqueeze(-2)
        v7, v8, v9, v10, v11, v12, v13, v14, v15, v16, v17, v18, v19, v20, v21, v22, v23, v24 = v6.unbind(-1)
        return v16


example = (
    noise(0, 6, 3, 3, 1).to(torch.float64),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True, dynamic_shapes={'x0': {0: 'n0'}})
    onnx.checker.check_model(path, full_check=True)
