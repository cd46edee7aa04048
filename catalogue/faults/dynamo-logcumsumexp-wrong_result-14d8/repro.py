"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = torch.logcumsumexp(x0, 0)
        return v0


example = (
    torch.tensor([[[-2479.6, -2460.7, 784.7, 3879.5, -2824.1], [4635.0, -2158.0, 644.8, 379.0, 442.5], [761.4, 1241.8, -751.2, 1222.2, 293.0], [-2200.4, -2228.5, -2248.4, 7040.3, 1227.8], [3524.7, 3784.0, 6668.6, -4760.5, -3816.5]], [[6156.9, -977.6, -1581.8, -828.3, -5019.8], [-200.0, 1116.7, -7406.7, 286.2, 2807.8], [1819.1, 6246.8, 730.9, 2609.8, -692.2], [-4499.0, 1787.3, -2488.5, 2734.3, -853.4], [5450.9, 4773.8, 1568.6, 5316.2, -1104.2]], [[-592.2, 1574.7, -9137.6, 3343.4, -2215.6], [871.0, 1571.7, 5128.6, 6716.1, 1862.3], [-5328.2, -2190.2, 2251.5, -2943.4, 3609.1], [1893.6, -2795.9, -5652.8, -121.1, 2286.2], [-217.1, 1008.0, -7742.3, 3446.9, -7879.9]], [[-1732.7, 3123.7, -7695.4, 4990.2, 766.0], [-2865.5, -5670.8, -810.3, 3723.8, 5622.9], [-1780.2, 2795.6, -5641.8, 8392.0, 715.4], [-4159.8, -5046.6, -621.1, -6433.3, 5176.7], [-259.7, -3797.3, -2754.0, -2618.1, -2175.9]], [[-1088.8, -3264.8, -4095.8, -6542.8, -2307.6], [1795.7, 5228.5, 1214.3, 7229.5, -3492.6], [-450.3, 2208.6, -3359.6, 7354.8, -8172.5], [2131.3, 251.7, 164.8, 1341.0, -7825.1], [-2562.4, 6421.2, 781.9, -1632.2, -1385.5]]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True)
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=1e-05, atol=0.067, equal_nan=True)
