"""Fails in its last line while the fault is there."""

import copy
import os
import tempfile

import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = F.pad(x0, (1, 1, 1, 1), mode='circular', value=None)
        return v0


example = (
    torch.tensor([[[-0.39272904, 0.621264, -2.1404736, 8.848645, -5.9974236], [1.272911, 6.70934, -7.1280403, -2.7585502, -8.956019], [2.4360433, 7.207644, -1.5493383, -3.7248964, -2.4758677], [-8.668909, 2.9195447, -1.3612565, 3.0194657, 5.6824303]], [[5.3155193, -5.8110733, 6.998721, -5.093353, -7.352175], [-8.663241, -4.7202578, -5.0582094, 2.2105942, -1.9479811], [-0.7122799, 6.3306603, -8.378275, 3.7139292, -7.6706424], [-3.4709063, 2.8284473, 2.4665217, -1.9368328, -6.4272594]], [[-2.0534713, -5.6979895, 3.389353, -1.365946, -8.439673], [2.8038375, -5.9656844, -1.6946594, -6.471028, 1.767829], [-7.4724035, -0.52866125, -7.311973, 7.2557626, 5.567986], [-7.789839, -4.3087134, -7.5988517, -0.7405375, -1.4652725]]]),
)
inputs = example

if __name__ == "__main__":
    expected = Model()(*copy.deepcopy(inputs))
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    torch.onnx.export(Model().eval(), copy.deepcopy(example), path, dynamo=False, input_names=['x0'])
