"""Outputs that hide what is behind them: labels, flags and saturated values."""

import copy

import pytest
import torch
from torch import nn

from harness import Case, verify
from tests.support import EXPORTERS, check, errors, impostor, module

FINISHES = {
    "label": lambda y: y.argmax(-1),
    "label of a softmax": lambda y: y.softmax(-1).argmax(-1),
    "label of a mean": lambda y: y.mean(1).argmax(-1),
    "best three": lambda y: y.log_softmax(-1).topk(3).indices,
    "flag": lambda y: y[..., :1].sigmoid() > 0.5,
    "count": lambda y: (y > 0).sum(-1),
    "saturated": lambda y: (y * 1e4).tanh(),
    "rounded": lambda y: y.round(),
}


def classifier(finish):
    body = nn.Sequential(nn.Linear(10, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 5))
    return module(lambda self, x: finish(self.body(x)), body=body)


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("finish", FINISHES.values(), ids=FINISHES)
def test_a_fault_that_the_output_hides(tmp_path, finish, exporter):
    case = Case(model := classifier(finish), torch.randn(1, 2, 10))
    verify(case, exporter=exporter, providers=["cpu"]).assert_ok()
    other = copy.deepcopy(model)
    other.body[1].eps = 1e-3
    report = check(case, onnx=impostor(case, other, tmp_path, exporter=exporter))
    assert errors(report) == [("value", "output")]
    assert report.findings[0].cause == "inner-value"


@pytest.mark.parametrize("other", [lambda y: y / 1.1, lambda y: y - 0.05, lambda y: y.softmax(-1)])
def test_a_step_that_cannot_change_the_label_may_be_left_out(tmp_path, other):
    case = Case(model := classifier(lambda y: other(y).argmax(-1)), torch.randn(4, 3, 10))
    plain = module(lambda self, x: self.body(x).argmax(-1), body=model.body)
    check(case, onnx=impostor(case, plain, tmp_path)).assert_ok()


def test_a_position_that_is_ignored_does_not_count_behind_the_output_either(tmp_path):
    model = classifier(lambda y: y.argmax(-1))
    last = torch.tensor([False, False, True])
    other = module(lambda self, x: self.body(x + 0.01 * last[:, None]).argmax(-1), body=model.body)
    case = Case(model, torch.randn(1, 3, 10), ignore=lambda inputs: last[None])
    path = impostor(case, other, tmp_path)
    assert check(case, onnx=path).ok
    assert not check(Case(model, case.args), onnx=path).ok


def test_a_temperature_that_no_label_can_notice_may_be_left_out(tmp_path):
    layer = nn.Linear(10, 5)
    case = Case(module(lambda self, x: (self.f(x) / 1.1).argmax(-1), f=layer), torch.randn(4, 10))
    nearly = module(lambda self, x: (self.f(x) / 1.2).argmax(-1), f=layer)
    assert check(case, onnx=impostor(case, nearly, tmp_path)).ok
