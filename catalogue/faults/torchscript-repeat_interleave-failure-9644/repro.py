"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = torch.repeat_interleave(x0, repeats=x1, dim=1)
        return v0


example = (
    torch.tensor([[[-8, 6, 9, 0], [0, 5, 5, 7], [6, 5, 1, -5]], [[2, -1, 8, -4], [0, -6, 3, -5], [9, 2, -5, -2]]]),
    torch.tensor([0, 1, 2]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1'], dynamic_axes={'x0': {0: 'n0', 1: 'n1', 2: 'n2'}, 'x1': {0: 'n1'}})
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
