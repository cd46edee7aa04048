"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import safetensors.torch
import torch


stored = safetensors.torch.load_file(os.path.join(os.path.dirname(__file__), "tensors.safetensors"))


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = torch.bitwise_right_shift(x0, x1)
        return v0


example = (
    stored["x0"].clone(),
    torch.tensor([[7, 6, 5, 7, 9], [1, 2, 3, 3, 3], [3, 7, 0, 3, 5], [8, 5, 6, 4, 8], [4, 5, 3, 1, 1], [5, 8, 9, 2, 2], [4, 3, 3, 1, 0], [4, 7, 9, 1, 8], [2, 5, 0, 4, 7], [9, 5, 3, 1, 8]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1'])
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
