"""What a budget cuts off is a skip. Here each eager run takes one second of a clock of our own."""

from types import SimpleNamespace

import pytest
import torch

from harness import Case, UsageError, fix, verify
from harness.cli import main
from harness.core import budget
from harness.reference.runs import Runner
from tests.support import errors, impostor, module, result

CASE = Case(module(lambda self, x: x.clamp(max=3)), torch.rand(4), name="clamp")


@pytest.fixture
def clock(monkeypatch):
    now, play = SimpleNamespace(seconds=0), Runner._play_here

    def ticking(*args, **kwargs):
        now.seconds += 1
        return play(*args, **kwargs)

    monkeypatch.setattr(Runner, "_play_here", ticking)
    for home in (budget.__name__, "harness.checks.search"):
        monkeypatch.setattr(f"{home}.time", SimpleNamespace(monotonic=lambda: now.seconds))
    return now


def within(seconds, clock, **options):
    clock.seconds = 0
    report = verify(CASE, providers=["cpu"], budget=seconds, **options)
    assert clock.seconds <= seconds
    return report


def test_no_budget_makes_an_error_of_a_right_file_or_a_pass_of_no_evidence(clock, tmp_path):
    file = impostor(CASE, lambda self, x: x.clamp(max=3), tmp_path)
    reports = [within(seconds, clock, onnx=file) for seconds in range(1, 30)]
    assert not any(map(errors, reports))
    assert not reports[0].ok
    assert budget.SPENT in str(reports[0])
    assert all(report.ok == (result(report, "outputs").status == "passed") for report in reports)
    cut = result(reports[-1], "generated")
    assert (cut.status, cut.reason) == (
        "skipped",
        f"{budget.SPENT} after {cut.examples} generated inputs",
    )
    assert result(within(10**4, clock, onnx=file), "generated").status == "passed"


def test_a_difference_that_was_seen_never_passes(clock, tmp_path, monkeypatch):
    file, seen = impostor(CASE, lambda self, x: x + 0, tmp_path), []
    for seconds in range(1, 60):
        monkeypatch.setenv("HYPOTHESIS_STORAGE_DIRECTORY", str(tmp_path / str(seconds)))
        report = within(seconds, clock, onnx=file, diagnose=False)
        is_undecided = any("could be checked" in finding.headline for finding in report.findings)
        seen.append("wrong" if errors(report) else "undecided" if is_undecided else report.ok)
        assert not (is_undecided and report.ok)
    first = seen.index("undecided")
    assert {*seen[first:]} == {"undecided", "wrong"}


def test_the_command_has_one_budget_for_all_cases(capsys):
    assert main(["verify", "models_zoo.state", "--budget", "0.001"]) == 1
    assert budget.SPENT in capsys.readouterr().out


def test_what_writes_a_file_takes_no_budget(tmp_path):
    with pytest.raises(UsageError, match="search_seconds"):
        fix(CASE, tmp_path / "m.onnx", budget=5)
