"""What the model's own code provides for is plausible, and a right file is still silent on it."""

import math

import pytest
import torch
from torch import nn
from torch.export import Dim

from harness import Case
from tests.support import check, converted, errors, impostor, module, result

WRONG = [("value", "output")]


def verdicts(case, wrong, folder):
    """The errors of the model's own file, and of the wrong one."""
    return [
        errors(check(case, onnx=impostor(case, model, folder), examples=None, diagnose=False))
        for model in (case.model, wrong)
    ]


@pytest.mark.parametrize("own", [nn.ReLU6(), nn.Hardtanh(0, 9)])
def test_a_ceiling_behind_a_layer(own, tmp_path):
    first, last = nn.Linear(12, 16), nn.Linear(16, 3)
    case = Case(nn.Sequential(first, own, last).eval(), torch.randn(4, 12) / 8)
    assert verdicts(case, nn.Sequential(first, nn.ReLU(), last), tmp_path) == [[], WRONG]


@pytest.mark.parametrize(
    "impute",
    [torch.nan_to_num, lambda x: torch.where(x != x, 0, x), lambda x: x.masked_fill(x.isnan(), 1)],
)
def test_a_missing_value_that_the_model_fills(impute, tmp_path):
    case = Case(module(lambda self, x: impute(x).tanh()), torch.randn(4, 6))
    assert verdicts(case, lambda self, x: x.tanh(), tmp_path) == [[], WRONG]


def test_a_row_with_no_token_that_the_model_handles(tmp_path):
    def pool(fill):
        def forward(self, ids, mask):
            weights = ids.float().sin().masked_fill(mask == 0, fill).softmax(-1)
            return (torch.where(weights.isnan(), 0, weights) * ids).sum(-1)

        return module(forward)

    case = Case(
        pool(-math.inf), (torch.randint(1, 9, (2, 5)), torch.tensor([[1] * 5, [1, 1, 0, 0, 0]]))
    )
    assert verdicts(case, pool(-1e4), tmp_path) == [[], WRONG]


@pytest.mark.parametrize(("axis", "found"), [(Dim("past", min=0), WRONG), ("past", [])])
def test_an_empty_axis_that_the_dim_allows(axis, found, tmp_path):
    def mean(least):
        return module(lambda self, x: x.sum(1) / torch.ones_like(x).sum(1).clamp(min=least))

    case = Case(mean(1), torch.randn(2, 5, 3), dynamic_shapes=({1: axis},))
    assert verdicts(case, mean(0), tmp_path) == [[], found]


def attention(window=None, through=torch.float32):
    def forward(self, x):
        steps = torch.arange(x.shape[0])
        ages = steps[:, None] - steps
        hidden = (ages < 0) | (ages >= window) if window else ages < 0
        scores = x * steps.to(through).float().sin()
        return scores.masked_fill(hidden, -math.inf).softmax(-1) @ x

    return module(forward)


@pytest.mark.parametrize(
    ("own", "wrong"),
    [(attention(1500), attention()), (attention(), attention(through=torch.float16))],
    ids=["a window", "positions in half"],
)
def test_a_length_that_only_positions_tell(own, wrong, tmp_path):
    case = Case(own, torch.randn(6), dynamic_shapes=({0: "time"},))
    assert verdicts(case, wrong, tmp_path) == [[], WRONG]


def test_a_window_beyond_reach_is_named(tmp_path):
    case = Case(attention(200_000), torch.randn(6), dynamic_shapes=({0: "time"},))
    report = check(case, onnx=impostor(case, attention(), tmp_path), examples=8)
    assert "time=200000" in str(result(report, "generated").coverage)


@pytest.mark.parametrize("form", ["full", "half"])
def test_an_output_that_hardly_hears_its_input(form, tmp_path):
    layers = [nn.Linear(16, 16) for _ in range(4)]
    for layer in layers[1:]:
        layer.weight.data /= 16

    def net(slope):
        return nn.Sequential(
            *(part for one in layers for part in (one, nn.LeakyReLU(slope.pop())))
        ).eval()

    case = Case(net([0.1] * 4), torch.randn(4, 16))
    for model, causes in ((case.model, []), (net([0.1, 0.1, 0.1, 0.102]), ["inner-value"])):
        path = impostor(case, model, tmp_path)
        report = check(case, onnx=path if form == "full" else converted(path, form), examples=12)
        assert [f.cause for f in report.findings if f.severity == "error"] == causes
        assert "hardly depends on the input" in result(report, "outputs").reason


@pytest.mark.parametrize(
    ("source", "found"), [(torch.ones_like, []), (torch.clone, [("state", "kept")])]
)
def test_what_is_cached_from_sizes_alone_is_no_state(source, found, tmp_path):
    def forward(self, x):
        if self.kept.shape != x.shape:
            self.kept = torch.ones(x.shape).cumsum(0) if source is torch.ones_like else source(x)
        return x + self.kept

    case = Case(module(forward, kept=torch.empty(0)), torch.randn(4))
    assert errors(check(case, exporter="torchscript")) == found


def test_an_axis_name_that_only_outputs_have_promises_nothing():
    model = nn.Sequential(nn.ConstantPad1d((4, 0), 0.0), nn.Conv1d(4, 6, 3)).eval()
    case = Case(model, torch.randn(2, 4, 20), dynamic_shapes=({0: "batch", 2: "time"},))
    check(case, exporter="torchscript").assert_ok()


def test_lost_names_are_one_warning():
    case = Case(nn.Sequential(*(nn.Linear(8, 8) for _ in range(5))).eval(), torch.randn(2, 3, 8))
    (finding,) = check(case, exporter="torchscript").findings
    assert finding.names == tuple(f"{number}.weight" for number in range(5))
    assert finding.headline.startswith("5 weights")
    assert "repair" in finding.message
    assert len(errors(check(case, exporter="torchscript", strict=True, diagnose=False))) == 5
