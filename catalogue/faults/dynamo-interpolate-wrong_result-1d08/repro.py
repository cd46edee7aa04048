"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import safetensors.torch
import torch
import torch.nn.functional as F


stored = safetensors.torch.load_file(os.path.join(os.path.dirname(__file__), "tensors.safetensors"))


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = F.interpolate(x0, size=None, scale_factor=1.7, mode='nearest-exact', align_corners=None, recompute_scale_factor=False, antialias=False)
        return v0


example = (
    noise(0, 2, 3, 4, 4, 4),
)
inputs = (
    stored["x0 again"].clone(),
)

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True, dynamic_shapes={'x0': {0: 'n0', 1: 'n1', 2: 'n2', 3: 'n2', 4: 'n2'}})
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=6.8e-05, equal_nan=True)
