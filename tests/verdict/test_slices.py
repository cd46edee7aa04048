"""Each row, column and channel of an output is held to its own size, in any precision."""

import pytest
import torch
from torch import nn

from harness import Case, verify
from tests.support import check, converted, errors, impostor, module

UNITS = torch.tensor([6400.0, 4800, 6400, 4800, 1])


def detector(change=lambda scores: scores):
    def forward(self, x):
        y = self.head(x).sigmoid() * UNITS
        return torch.cat([y[..., :4], change(y[..., 4:])], -1)

    torch.manual_seed(1)
    return module(forward, head=nn.Linear(8, 5))


@pytest.mark.parametrize("shape", [(1, 8), (3, 8), (2, 100, 8)])
def test_a_small_column_is_held_to_its_own_size(tmp_path, shape):
    case = Case(detector(), torch.randn(shape))
    assert verify(case, onnx=impostor(case, detector(), tmp_path), providers=["cpu"]).ok
    wrong = impostor(case, detector(lambda scores: scores * 0.98), tmp_path)
    assert errors(check(case, onnx=wrong)) == [("value", "output")]


def test_a_quiet_row_is_held_to_its_own_size(tmp_path):
    gains = torch.tensor([[1e4], [1e4], [1e4], [1e-2]])
    case = Case(module(lambda self, x: x.tanh() * gains), torch.randn(4, 32))
    wrong = impostor(case, lambda self, x: x.tanh() * gains.clamp(min=1.1e-2), tmp_path)
    assert errors(check(case, onnx=wrong)) == [("value", "output")]


@pytest.mark.parametrize(
    "small",
    [
        lambda y: (y * 9 - 25).sigmoid(),
        lambda y: (y * 300 + 1) - y * 300 - 1,
        lambda y: 1 + (y * 3 - 9).erf(),
        lambda y: (y * 20).log_softmax(0),
    ],
    ids=["tail of a sigmoid", "cancellation", "tail of erf", "log of nearly 1"],
)
def test_a_column_that_is_small_by_cancellation_or_in_a_tail_passes(small):
    def forward(self, x):
        y = self.head(x)
        return torch.cat([y[:, :4] * 500, small(y[:, 4:])], 1)

    case = Case(module(forward, head=nn.Linear(24, 6)), torch.randn(5, 24))
    verify(case, exporter="torchscript", providers=["cpu"]).assert_ok()


def test_a_small_column_of_a_half_file(tmp_path):
    case = Case(detector(), torch.randn(2, 50, 8))
    assert check(case, onnx=converted(impostor(case, detector(), tmp_path), "half")).ok
    wrong = converted(impostor(case, detector(lambda scores: 1 - scores), tmp_path), "half")
    (finding,) = (f for f in check(case, onnx=wrong).findings if f.severity == "error")
    assert "differs in 100 of 500 elements" in finding.message


def tokens(change=lambda y: y):
    torch.manual_seed(1)
    body = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))
    return module(lambda self, x: change(self.body(x)), body=body)


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda y: torch.cat([y[:, :-1], y[:, -1:] * 0], 1), "differs in 64 of 4,096"),
        (lambda y: y * 1.001, "smaller than the file's rounding"),
    ],
)
def test_a_local_fault_in_a_quantized_file(tmp_path, change, text):
    case = Case(tokens(), torch.randn(2, 64, 32))
    assert verify(case, onnx=converted(impostor(case, tokens(), tmp_path), "int8")).ok
    report = check(case, onnx=converted(impostor(case, tokens(change), tmp_path), "int8"))
    assert errors(report) == [("value", "output")]
    assert text in report.findings[0].message


def test_nan_from_a_quantized_file_on_a_plausible_input_is_an_error(tmp_path):
    def normed(epsilon):
        torch.manual_seed(1)
        return module(
            lambda self, x: (y := self.linear(x)) / (y.norm(dim=-1, keepdim=True) + epsilon),
            linear=nn.Linear(32, 32, bias=False),
        )

    case = Case(normed(1e-9), torch.randn(4, 32))
    report = verify(case, onnx=converted(impostor(case, normed(0), tmp_path), "int8"))
    assert errors(report) == [("value", "output")]


def test_an_output_that_is_all_in_the_tail_of_a_sigmoid(tmp_path):
    def tail(shift):
        return module(lambda self, x: (x - shift).sigmoid())

    case = Case(tail(14), torch.randn(4, 16))
    report = verify(case, onnx=impostor(case, case.model, tmp_path), providers=["cpu"])
    assert report.ok, report
    assert "kernels" in report.results[1].explained_by
    assert errors(check(case, onnx=impostor(case, tail(13.9), tmp_path))) == [("value", "output")]
