import copy

import pytest
import torch
from torch import nn

from harness import Case, verify
from tests.support import impostor


def network(norm):
    layers = nn.Conv2d(1, 4, 3, padding=1), norm, nn.PReLU(), nn.Conv2d(4, 4, 3, padding=1)
    return nn.Sequential(*layers, copy.deepcopy(norm), nn.PReLU(), nn.Conv2d(4, 2, 1)).eval()


@pytest.mark.parametrize(
    ("norm", "side"),
    [(nn.InstanceNorm2d(4), 32), (nn.InstanceNorm2d(4), 200), (nn.GroupNorm(4, 4), 64)],
)
def test_a_blank_picture_is_no_fault_of_a_norm_and_a_wrong_epsilon_is(norm, side, tmp_path):
    case = Case(model := network(norm), torch.rand(1, 1, side, side))
    assert verify(case, onnx=impostor(case, model, tmp_path), diagnose=False).ok
    wrong = copy.deepcopy(model)
    wrong[1].eps = 1e-6
    assert not verify(case, onnx=impostor(case, wrong, tmp_path), diagnose=False).ok
