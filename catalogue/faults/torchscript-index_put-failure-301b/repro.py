"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2):
        v0 = x0.index_put((x1,), x2, accumulate=False)
        return v0


example = (
    torch.tensor([[-1.1, 0.0, -0.7], [0.5, -0.1, 0.9], [-0.8, 0.8, -2.1], [0.4, -1.0, 0.3]]),
    torch.tensor([0, 1, 2, 3]),
    torch.tensor([[0.7, -0.8, 1.2]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1', 'x2'])
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy(), 'x2': inputs[2].numpy()})
