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
        v0 = x0.unfold(-1, (x0.size(1) // 2), 1)
        return v0


example = (
    noise(638, 2, 4, 6),
)
inputs = (
    torch.tensor([[[-1.5478665, 0.23067875, -0.5034088, -1.4514395, -1.2548233, 0.65094304], [-1.4032073, 0.31711638, -0.4144304, -1.1284914, -1.0383689, 0.62807727], [-0.66820574, -0.28173116, -1.5032557, -0.46320844, 1.2355812, -1.1579202], [-1.1638885, -0.25600255, -1.6613467, -0.22210836, 0.8112163, -1.2035786], [-1.0122354, 0.27050933, 0.31680045, -0.25593957, -0.45020756, 1.8929704], [-1.2470027, 0.39213526, 0.39749417, -0.19266571, -0.406523, 1.5941812], [-0.7588493, -0.040625125, -0.9997643, 0.94827807, 0.5434767, -1.6570413]], [[1.0617585, 0.41972852, -0.55754656, -0.5923126, 0.2948257, -0.3254735], [1.0908277, 0.25333965, -0.8429906, 0.09886682, 0.18608502, -0.9681748], [0.7471405, 0.9399848, -2.505438, 0.31166232, 1.8674802, -0.33334273], [0.7111664, 1.2034597, -2.6562104, 0.22419246, 1.505651, -0.19252059], [-0.116525255, -0.4255302, -0.25144488, 0.3664786, 0.16491108, 0.6236547], [-0.34489322, -0.12650636, -0.10333392, 0.33482167, 0.059674747, 0.49908227], [-2.20182, 0.6071965, -0.16470271, -0.13519977, -0.46341503, -0.63495606]]]),
)

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=True, dynamic_shapes={'x0': {0: 'n0', 1: 'n1', 2: 'n2'}})
    session = onnxruntime.InferenceSession(path, providers=['CPUExecutionProvider'])
    actual = session.run(None, {'x0': inputs[0].numpy()})
    actual = torch.from_numpy(actual[0])
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01, equal_nan=True)
