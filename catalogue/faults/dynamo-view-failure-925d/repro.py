"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import safetensors.torch
import torch


stored = safetensors.torch.load_file(os.path.join(os.path.dirname(__file__), "tensors.safetensors"))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("w0", torch.tensor([[[[3, -5]], [[9, 2]], [[-5, -2]]], [[[-2, 1]], [[-7, -4]], [[-6, -7]]]]))
        self.register_buffer("w1", torch.tensor([[-1, -5, 2], [-6, -6, 6]]))
        self.register_buffer("w2", torch.tensor([[[9, 9], [2, 5], [9, 1]], [[7, 8], [-5, -7], [-4, 4]]]))
        self.register_buffer("w3", stored["w3"].clone())

    def forward(self, x0):
        v0 = torch._chunk_cat([x0, self.w0, self.w1, self.w2, self.w3], 1, 3)
        return v0


example = (
    torch.tensor([[[-8, 6, 9], [0, 0, 5], [5, 7, 6]], [[5, 1, -5], [2, -1, 8], [-4, 0, -6]]]),
)
inputs = (
    torch.tensor([[[0]], [[0]]]),
)

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True, dynamic_shapes={'x0': {1: 'n0', 2: 'n0'}})
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
