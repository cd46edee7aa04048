"""What is timed, and where it is shown. benchmarks/latency.py holds the times to a plain loop's."""

import torch

from harness import Case, Report
from harness.checks.latency import in_turns
from harness.fixing.result import FixResult, FixStep
from harness.report.render.html import page
from tests.runtime.test_providers import wrong_mlp
from tests.support import ZOO, check, result, running_total


def test_a_file_that_passes_is_timed_beside_pytorch(tmp_path):
    report = check(ZOO["float32_mlp"], exporter="torchscript", latency=True)
    latency = result(report, "outputs").latency
    assert 0 < latency.median <= latency.p95
    assert 0 < latency.eager_median <= latency.eager_p95
    assert latency.error < 1e-5
    assert "95th percentile" in str(report)
    assert "error against median time" in page({"": report})
    report.save(tmp_path / "report.json")
    assert result(Report.load(tmp_path / "report.json"), "outputs").latency == latency


def test_a_wrong_file_is_not_timed(tmp_path):
    report = check(ZOO["float32_mlp"], onnx=wrong_mlp(tmp_path), latency=True, diagnose=False)
    assert not any(one.latency for one in report.results)


def test_timing_leaves_the_users_state_and_threads():
    model, threads = running_total(), torch.get_num_threads()
    assert result(check(Case(model, torch.rand(4)), lift="state", latency=True), "outputs").latency
    assert not model.total.any()
    assert torch.get_num_threads() == threads


def test_they_take_turns_and_the_first_run_of_each_is_spare():
    order = []

    def timer(name):
        return lambda count: order.append(name) or [9.0] + [0.1] * (count - 1)

    assert {one for seconds in in_turns([timer("a"), timer("b")]) for one in seconds} == {0.1}
    assert order[-4:] == ["a", "b", "a", "b"]


def test_a_smaller_file_that_is_slower_is_said_to_be(tmp_path):
    def said(time):
        steps = (FixStep("none", "convert", 0, -1, time),)
        return str(FixResult(Report((), {"seed": 1}), tmp_path, steps, size=0.5))

    assert "slower here" in said(1.5)
    assert "slower" not in said(0.7)
