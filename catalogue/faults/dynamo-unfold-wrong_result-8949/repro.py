"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import onnxruntime
import torch


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = x0.unfold(1, (x0.size(2) // 2), 1)
        return v0


example = (
    noise(288, 2, 6, 4),
)
inputs = (
    torch.tensor([[[-0.017905615, -0.3887333, -1.9484417, -1.7166184, -0.064314395, -0.10340661, -0.5311081], [-0.23648885, -0.09809766, -0.13184768, -0.26204786, 0.97240883, 0.6842096, -0.78707], [0.91999495, 1.2090248, 0.11215045, 0.27209395, 0.116668016, 0.30606753, -1.0531602], [-0.06342338, 0.02096799, 1.002361, 1.0528344, -0.5070976, -0.75040257, -1.9451399], [0.9416983, 1.1214796, 0.9044229, 0.90353227, -1.8722332, -1.1417472, -0.79627985], [-0.675364, -0.5362528, -0.3015978, -0.6305267, 0.6937597, 0.66994345, 0.26843724]], [[-0.36969292, -0.21261866, 0.32447028, 0.28070876, 0.7742453, 0.52597135, 0.75980353], [0.007936075, 0.22227469, -0.44326717, -0.40625235, 0.43157655, 0.6633898, 0.73319125], [-1.4524118, -1.5198139, -0.91269726, -1.1350318, 0.5750521, 0.7267081, 0.09744561], [0.34112954, 0.25893557, -0.7500551, -0.5345441, -1.3364459, -0.9691591, -0.76134646], [-0.9106991, -0.74708134, 0.27093673, 0.066041365, -0.07002339, -0.11487329, 0.5311278], [-1.5830181, -1.3869834, -0.50690114, -0.46157938, 0.17263624, 0.19274117, -2.171379]]]),
)

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True, dynamic_shapes={'x0': {0: 'n0', 1: 'n1', 2: 'n2'}})
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01, equal_nan=True)
