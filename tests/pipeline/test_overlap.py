"""A large model is exported in a fork, and its weights are held once. No verdict changes."""

import logging
import os
import signal
import sys

import pytest
import torch
from torch import nn

from harness import Case, verify
from harness.core.forking import Fork
from harness.core.progress import FOUND
from harness.core.threads import usable_cores
from harness.model.loading import load
from tests.support import check, errors, impostor, module, result

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
forks = pytest.mark.skipif(usable_cores() < 2, reason="on one core a fork does not pay")


def large(forward):
    torch.manual_seed(0)
    return Case(module(forward, layer=nn.Linear(4000, 2600)), torch.randn(2, 4000))


def is_exporting():
    return torch.onnx.is_in_onnx_export()


@pytest.mark.parametrize(
    ("work", "answer"),
    [(lambda: 7, 7), (lambda: 1 / 0, None), (os.abort, None), (signal.pause, None)],
)
def test_a_fork_answers_or_gives_none(work, answer):
    fork = Fork(work, seconds=0.5)
    assert fork.result() == answer
    fork.close()


@forks
def test_a_forked_export_has_the_verdict_of_one_in_this_process(tmp_path):
    def forward(self, x):
        if is_exporting():
            (tmp_path / str(os.getpid())).touch()
            return self.layer(x.clamp(-20, 20))
        return self.layer(x)

    def verdict(**options):
        report = check(
            large(forward), exporter="torchscript", examples=24, diagnose=False, **options
        )
        return [(found.code, found.severity, found.message) for found in report.findings]

    forked = verdict()
    assert [path.name != str(os.getpid()) for path in tmp_path.iterdir()] == [True]
    assert "value" in {code for code, _, _ in forked}
    assert forked == verdict(isolate=False)
    assert (tmp_path / str(os.getpid())).exists()


@forks
def test_an_export_that_dies_in_the_fork_is_made_again():
    here = os.getpid()

    def forward(self, x):
        if os.getpid() != here:
            os.abort()
        return self.layer(x)

    report = check(large(forward), exporter="torchscript")
    assert result(report, "outputs").status == "passed"


def test_a_write_to_one_copy_of_large_weights_reaches_no_other():
    case = large(lambda self, x: self.layer(x))
    case.model.tied = case.model.layer.weight
    before, model = case.model.tied.detach().clone(), load(case)
    first = model.copy().module
    first.layer.weight.data.zero_()
    assert not first.tied.any()
    assert model.copy().module.tied.equal(before)
    assert case.model.tied.equal(before)


def test_weights_that_changed_between_two_runs_are_read_again(tmp_path):
    case = large(lambda self, x: self.layer(x))
    file = impostor(case, case.model, tmp_path)
    assert check(case, onnx=file, checks=["outputs"]).ok
    case.model.layer.weight.data[0] += 1
    assert errors(check(case, onnx=file, checks=["outputs"], diagnose=False)) == [
        ("value", "output")
    ]


@pytest.mark.parametrize(("gain", "is_told"), [(1, False), (2, True)])
def test_an_error_is_told_ahead_of_its_verdict(gain, is_told, tmp_path, caplog):
    case = Case(nn.Tanh(), torch.randn(3))
    file = impostor(case, lambda self, x: x.tanh() * gain, tmp_path)
    with caplog.at_level(logging.DEBUG, "harness"):
        verify(case, onnx=file, providers=["cpu"], examples=4)
    told = [record.getMessage() for record in caplog.records if record.levelno == FOUND]
    assert bool(told) == is_told
    assert all("differs" in line for line in told)


@forks
def test_the_budget_ends_an_export_in_the_fork():
    def forward(self, x):
        if is_exporting():
            signal.pause()
        return self.layer(x)

    report = check(large(forward), budget=3)
    assert not report.ok
    assert result(report, "export").reason == "the budget was spent"
