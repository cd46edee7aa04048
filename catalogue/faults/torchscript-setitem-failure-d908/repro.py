"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        x0[-1:-2:2, 2:9, 1] = 3
        return x0


example = (
    torch.tensor([[[[18, 26, 20, 24, 16, 20], [19, 19, 22, 25, 18, 21]], [[18, 18, 23, 17, 23, 16], [19, 23, 23, 13, 15, 9]], [[20, 16, 17, 17, 21, 13], [17, 17, 18, 19, 15, 16]]]], dtype=torch.int32),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
