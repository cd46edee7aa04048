"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import safetensors.torch
import torch


stored = safetensors.torch.load_file(os.path.join(os.path.dirname(__file__), "tensors.safetensors"))


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = torch.angle(x0)
        return v0


example = (
    stored["x0"].clone(),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': torch.view_as_real(inputs[0]).numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=1.9e-05, equal_nan=True)
