"""An epsilon that the file has lost shows only where the value beside it is zero."""

import pytest
import torch

from harness import Case, input_strategy, verify

EXAMPLE = torch.linspace(-1, 1, 18).reshape(3, 6)


class Shares(torch.nn.Module):
    def __init__(self, width, epsilon):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.epsilon = torch.nn.Linear(6, width), epsilon
        self.layer.bias.data.abs_()  # so a row of zeros does not show it

    def forward(self, x):
        y = self.layer(x).relu()
        return y / (y.sum(1, keepdim=True) + self.epsilon)


@pytest.mark.parametrize("epsilon", [1e-9, 0.0])
@pytest.mark.parametrize(
    "example", [EXAMPLE, EXAMPLE[:, [3, 0, 5, 1, 4, 2]]], ids=["sorted", "not"]
)
def test_a_lost_epsilon_behind_a_relu(example, epsilon, tmp_path):
    torch.onnx.export(Shares(4, epsilon).eval(), (example,), tmp_path / "m.onnx", dynamo=False)
    report = verify(Case(Shares(4, 1e-9).eval(), (example,)), onnx=tmp_path / "m.onnx", diagnose=0)
    assert report.ok == bool(epsilon), report


class Uses(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("function", "stays_sorted"),
    [(torch.tanh, False), (lambda x: torch.searchsorted(x, x[:, :2] / 3), True)],
)
def test_floats_stay_sorted_only_for_a_search(function, stays_sorted):
    from hypothesis import given, settings

    seen = []

    @settings(max_examples=20, deadline=None, derandomize=True, database=None)
    @given(input_strategy(Case(Uses(function), (EXAMPLE,))))
    def note(inputs):
        seen.append(bool((inputs[0][0].diff() >= 0).all()))

    note()
    assert all(seen) == stays_sorted
