"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch
import torch.nn.functional as F


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w0 = torch.nn.Parameter(noise(18, 12, 4), False)
        self.w1 = torch.nn.Parameter(noise(19, 4, 4), False)

    def forward(self, x0, x1):
        v0, _ = F.multi_head_attention_forward(x0, x0, x0, 4, 2, self.w0, None, None, None, False, 0.0, self.w1, None, training=False, key_padding_mask=x1, need_weights=False, attn_mask=None, is_causal=False, use_separate_proj_weight=False, q_proj_weight=None, k_proj_weight=None, v_proj_weight=None, static_k=None, static_v=None, average_attn_weights=True)
        return v0


example = (
    torch.tensor([[-1.7, 0.6, 0.3, 0.8], [-0.5, -1.0, 1.6, -0.1], [0.4, -1.5, -0.1, 1.2]]),
    torch.full((3,), -torch.inf),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0', 'x1'])
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy(), 'x1': inputs[1].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=0, equal_nan=True)
