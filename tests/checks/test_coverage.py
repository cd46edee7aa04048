"""Inputs that are steered to what others missed, what a pass covers, and the evidence for it."""

import json

import pytest
import torch
from torch import nn
from torch.export import Dim

from harness import Case, Report, verify
from harness.cli import main
from tests.support import EXPORTERS, check, errors, impostor, module, result

LENGTH = ({1: "length"},)


def traced(case, **options):
    return verify(case, **{"exporter": "torchscript", "providers": ["cpu"]} | options)


def coverage(report):
    return result(report, "generated").coverage


@pytest.mark.parametrize(
    "test",
    [
        lambda self, x: x.abs().max() > 10,
        lambda self, x: x.mean().item() < -250,
        lambda self, x: self.linear(x).norm() > self.limit,
        lambda self, x: (x > 3).sum() > 20,
        lambda self, x: x.std() < 1e-3,
    ],
    ids=["peak", "number", "inner norm", "count", "silence"],
)
def test_the_other_side_of_a_frozen_branch_is_found(test):
    def forward(self, x):
        if test(self, x):
            return self.linear(x) * 0.5
        return self.linear(x)

    case = Case(module(forward, linear=nn.Linear(8, 4), limit=300), torch.randn(4, 8))
    report = traced(case)
    assert errors(report) == [("value", "output")]
    assert report.findings[0].stage == "capture"
    assert (coverage(report).branches, coverage(report).branches_taken) == (1, 1)


def test_frequencies_that_switch_at_a_far_position():
    def forward(self, x):
        positions = torch.arange(x.shape[1])
        base = 500.0 if positions.max() + 1 > self.trained_length else 100.0
        return x * (positions[:, None] / base ** torch.linspace(0, 1, 4)).cos()

    case = Case(module(forward, trained_length=4096), torch.randn(1, 6, 4), dynamic_shapes=LENGTH)
    assert errors(traced(case)) == [("value", "output")]


def test_a_branch_on_a_size_in_a_model_that_needs_real_tensors():
    def forward(self, x):
        x.detach().numpy()
        return x * 2 if x.shape[1] > 3000 else x + 1

    report = traced(Case(module(forward), torch.randn(1, 6), dynamic_shapes=LENGTH))
    assert errors(report) == [("value", "output")]


def test_a_threshold_that_the_file_lost(tmp_path):
    linear = nn.Linear(8, 4)
    case = Case(module(lambda self, x: self.f(x).clamp(max=90), f=linear), torch.randn(2, 8))
    lost = impostor(case, module(lambda self, x: self.f(x), f=linear), tmp_path)
    assert errors(verify(case, onnx=lost, providers=["cpu"])) == [("value", "output")]


def test_an_expert_that_plain_inputs_miss_is_reached(tmp_path):
    router = nn.Linear(64, 16)
    router.bias.data[3] = -12

    def mixture(third):
        def forward(self, x):
            chosen = self.router(x).argmax(-1, keepdim=True)
            return torch.where(chosen == 3, third(x), x.tanh())

        return module(forward, router=router)

    case = Case(mixture(torch.sin), torch.randn(2, 64))
    report = verify(case, onnx=impostor(case, mixture(torch.cos), tmp_path), providers=["cpu"])
    assert errors(report) == [("value", "output")]


def checksum(self, x):
    if (x * 1e4).long().sum() % 999983 == 4242:
        return -x
    return x + 1


def test_a_branch_that_no_input_flips_is_a_warning_with_its_line():
    report = traced(Case(module(checksum), torch.randn(3, 4)))
    (warning,) = report.findings
    assert (warning.severity, warning.cause) == ("warning", "frozen-branch")
    assert warning.source == f"{__file__}:{checksum.__code__.co_firstlineno + 1}"
    assert "0 of 1 branches both ways; not reached: one side of the branch at" in str(report)


def test_the_models_check_of_its_input_is_no_branch():
    def forward(self, x):
        if x.isnan().any() or x.max() > 1e12:
            raise ValueError("not a signal")
        return x * 2

    report = traced(Case(module(forward), torch.randn(3, 4)))
    assert report.findings == []
    assert coverage(report).branches == 0


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_declared_bound_is_tried(tmp_path, exporter):
    def ramp(period):
        return lambda self, x: x + torch.arange(x.shape[1]) % period

    shapes = ({1: Dim("length", max=131072)},)
    case = Case(module(ramp(2**30)), torch.randn(1, 6), dynamic_shapes=shapes)
    right = verify(case, exporter=exporter, providers=["cpu"])
    assert right.ok
    assert "to 131072 of up to 131072" in str(right)
    wrong = verify(case, onnx=impostor(case, ramp(2**16), tmp_path), providers=["cpu"])
    assert errors(wrong) == [("value", "output")]


def test_a_bound_that_costs_too_much_is_named():
    shapes = ({1: Dim("length", max=131072)},)
    model = module(lambda self, x: (x @ x.transpose(1, 2)).softmax(-1) @ x)
    report = traced(Case(model, torch.randn(1, 6, 4), dynamic_shapes=shapes))
    assert report.ok
    assert coverage(report).unreached == ("the bound length=131072",)


def test_the_end_of_a_table_of_positions_is_reached(tmp_path):
    table = nn.Embedding(3000, 4)

    def positions(last):
        return module(lambda self, x: x + self.t(torch.arange(x.shape[1]).clamp(max=last)), t=table)

    case = Case(positions(10**9), torch.randn(1, 6, 4), dynamic_shapes=LENGTH)
    assert coverage(traced(case)).weights == 1
    report = verify(case, onnx=impostor(case, positions(2990), tmp_path), providers=["cpu"])
    assert errors(report) == [("value", "output")]


CASES = """
import torch
from harness import Case

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.spare = torch.nn.Linear(4, 4), torch.nn.Linear(4, 12)

    def forward(self, x):
        return self.used(x)

net = Case(Net().eval(), torch.ones(2, 4), dynamic_shapes=({0: torch.export.Dim("rows", max=9)},))
nan = Case(torch.nn.Softmax(-1), torch.full((2, 4), torch.nan), domains={"input": None})
"""


def test_every_report_says_what_it_covers(tmp_path, monkeypatch, capsys, own_import_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "covered.py").write_text(CASES)
    flags = ["--exporter=torchscript", "--provider=cpu", "--json=r.json", "--html=r.html"]
    assert main(["verify", "covered.py:net", *flags]) == 0
    line = (
        "25% of weights run, 25% matched by value; no branches; rows 0 to 9 of up to 9; "
        "not reached: spare.weight, spare.bias"
    )
    assert f"coverage: {line}" in capsys.readouterr().out
    page = (tmp_path / "r.html").read_text()
    assert f"<td>{line.partition('; not')[0]}</td><td>spare.weight; spare.bias</td>" in page
    (stored,) = (
        r["coverage"]
        for r in json.loads((tmp_path / "r.json").read_text())["results"]
        if r["coverage"]
    )
    assert stored["axes"] == [{"name": "rows", "least": 0, "greatest": 9, "bound": 9}]
    assert line in str(Report.load("r.json"))

    assert main(["verify", "covered.py:nan", *flags]) == 1
    assert "no informative element was compared" in capsys.readouterr().out


def chaos(self, x):
    x = x.sigmoid() * 0.9 + 0.03
    for _ in range(80):
        x = 3.99 * x * (1 - x)
    return x - 0.5


@pytest.mark.parametrize(
    ("forward", "options", "why"),
    [
        (
            lambda self, x: x * 2,
            {"ignore": lambda i: i["x"] == i["x"]},
            "every position is ignored",
        ),
        (lambda self, x: (-1 - x.abs()).sqrt(), {}, "it has no finite element"),
        (lambda self, x: x[x.sigmoid() > 2], {}, "it is empty"),
        (chaos, {}, "rounding alone changes it"),
    ],
)
@pytest.mark.parametrize("checks", [None, ["generated"], ["outputs"]])
def test_a_pass_needs_evidence(tmp_path, forward, options, why, checks):
    case = Case(module(forward), torch.randn(3, 8), **options)
    path = impostor(case, (lambda self, x: x * 0) if forward is chaos else forward, tmp_path)
    report = verify(case, onnx=path, providers=["cpu"], **({"checks": checks} if checks else {}))
    assert not report.ok
    assert f"no informative element was compared on any input (output: {why}" in str(report)


def test_evidence_from_a_generated_input_is_enough():
    case = Case(module(lambda self, x: x[x > 40]), torch.randn(3, 8))
    assert traced(case).ok
    assert not check(case, exporter="torchscript").ok


@pytest.mark.parametrize("theirs", [190, 210])
def test_a_branch_at_another_threshold_is_an_error(tmp_path, theirs):
    def forward(self, x):
        return x / 255 if x.max() > 200 else x * 1

    case = Case(module(forward), torch.rand(2, 4))
    file = impostor(case, lambda self, x: torch.where(x.max() > theirs, x / 255, x), tmp_path)
    assert errors(verify(case, onnx=file, diagnose=False)) == [("value", "output")]


@pytest.mark.filterwarnings("error:invalid value:RuntimeWarning")
@pytest.mark.parametrize(
    "decide",
    [lambda scores: scores.argmax(-1), lambda scores: scores[:, 2] > 0],
    ids=["choice", "test"],
)
def test_no_input_is_steered_towards_a_score_that_is_masked_with_infinity(decide):
    def forward(self, x):
        return decide(x + torch.tensor([0, 0, -torch.inf]))

    assert traced(Case(module(forward), (torch.randn(2, 3),))).ok
