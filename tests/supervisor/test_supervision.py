"""Whatever PyTorch, an exporter or a pass does to its process, there is a report."""

import ctypes
import json
import logging
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch
from torch import nn

from harness import Case, Report, UsageError, export, verify
from tests.support import check, errors, module, result

SCALE = torch.randn(4)
SHIFT = 0


def segfault():
    ctypes.string_at(0)


def abort():
    os.abort()


def endless_loop():
    while True:
        pass


def blow_up():
    held = []
    while True:
        held.append(bytearray(b"x") * 2**26)


DEATHS = {
    segfault: ("crash", "died", "SIGSEGV"),
    abort: ("crash", "died", "SIGABRT"),
    endless_loop: ("timeout", "died", "stopped after 2 s"),
    blow_up: ("crash", "out-of-memory", "memory limit of 1.5 GiB"),
}


def healthy():
    return Case(nn.Linear(4, 2), (torch.randn(3, 4),), name="healthy")


def isolated(case, **options):
    return check(case, **{"isolate": True, "exporter": "torchscript"} | options)


def dying(where, die):
    def forward(self, x):
        if where == "eager" or (where == "capture" and torch.jit.is_tracing()):
            die()
        return x + 1

    options = {"graph_pass": lambda model: die()} if where == "optimize" else {}
    return Case(module(forward), (torch.randn(2, 4),), name="dying"), options


@pytest.mark.parametrize("die", DEATHS)
@pytest.mark.parametrize("stage", ["eager", "capture", "optimize"])
def test_a_death_is_a_finding_and_the_next_case_passes(stage, die):
    case, options = dying(stage, die)
    report = isolated(case, timeout=2 if die is endless_loop else 60, memory=1.5, **options)
    (finding,) = report.findings
    code, cause, words = DEATHS[die]
    assert (finding.code, finding.cause, finding.stage) == (code, cause, stage)
    assert words in finding.headline
    rows = dict(finding.rows)
    assert rows["input"] == "x: float32[2, 4] (the given inputs)"
    assert f"in {die.__name__}" in rows["stack"]
    assert finding.source.startswith(__file__)
    assert not report.ok
    assert result(report, "outputs").status == "skipped"
    assert isolated(healthy()).ok


@pytest.mark.nightly
def test_the_dynamo_exporter_and_a_function_can_die_too():
    def forward(self, x):
        if type(x) is not torch.Tensor:
            abort()
        return x + 1

    report = isolated(Case(module(forward), (torch.randn(2),)), exporter="dynamo")
    assert [(f.code, f.stage) for f in report.findings] == [("crash", "capture")]
    report = isolated(healthy(), exporter=lambda *args: os._exit(3))
    assert [(f.headline, f.stage) for f in report.findings] == [
        ("the exporter exited with code 3", "export")
    ]


@pytest.mark.parametrize("die", [segfault, endless_loop])
@pytest.mark.nightly
def test_an_eager_death_on_generated_inputs_discards_them_and_the_search_goes_on(tmp_path, die):
    def forward(self, x):
        if not torch.jit.is_tracing() and x.detach().numpy().min() < -50:
            die()
        return x.clamp(max=5)

    case = Case(module(forward), (torch.rand(3),))
    wrong = Case(module(lambda self, x: x * 1), case.args)
    file = export(wrong, tmp_path / "wrong.onnx", exporter="torchscript")
    report = check(case, onnx=file, isolate=True, timeout=1, examples=40, diagnose=False)
    generated = result(report, "generated")
    assert errors(report) == [("value", "output")]
    assert generated.discarded
    assert "discarded because PyTorch crashed or hung" in generated.reason
    (death,) = (finding for finding in generated.findings if finding.stage == "eager")
    assert death.severity == "warning"
    assert dict(death.rows)["input"].startswith("x = tensor(")


@pytest.mark.nightly
def test_the_time_limit_of_a_diagnosis_stops_its_export():
    def forward(self, x):
        if type(x) is not torch.Tensor:  # the dynamo exporter, which is tried as a remedy
            endless_loop()
        return x + (2 if torch.jit.is_tracing() else 1)

    report = isolated(Case(module(forward), (torch.randn(2),)), diagnose=3, timeout=600)
    (finding,) = report.findings
    assert (finding.code, finding.stage) == ("value", "capture")
    assert "3 s were up" in dict(finding.rows)["unknown"]


class Scaled(nn.Module):
    def forward(self, x):
        return x * SCALE + SHIFT


def test_the_child_judges_the_model_as_this_process_has_it(tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "SHIFT", 3)
    monkeypatch.setitem(globals(), "SCALE", torch.randn(4))
    case = Case(Scaled(), (torch.randn(4),))
    file = export(case, tmp_path / "scaled.onnx", exporter="torchscript")
    report = verify(case, onnx=file, isolate=True)
    assert report.ok
    assert report.results == verify(case, onnx=file).results


def test_tensors_on_one_storage_stay_so_in_the_child():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    model[1].weight = nn.Parameter(model[0].weight.data)
    case = Case(model, (torch.randn(2, 8),))
    there, here = isolated(case), isolated(case, isolate=False)
    assert there.results == here.results
    assert any(account.aliases for account in result(there, "ties").weights)


def test_the_child_is_another_process_and_is_used_again(tmp_path):
    def build():
        with (tmp_path / "pids").open("a") as file:
            print(os.getpid(), file=file)
        return nn.ReLU()

    for _ in range(2):
        assert isolated(Case(build, (torch.randn(2),))).ok
    (pid,) = set((tmp_path / "pids").read_text().split())
    assert int(pid) != os.getpid()


def test_a_case_that_cannot_be_sent_runs_here_and_says_so():
    case = Case(module(lambda self, x: x + 1, lock=threading.Lock()), (torch.randn(2),))
    report = isolated(case)
    assert report.ok
    assert "ran unsupervised" in report.results[0].reason


def test_a_case_that_needs_this_process_runs_here_and_says_so(monkeypatch):
    monkeypatch.setattr(torch, "only_here", torch.relu, raising=False)
    report = isolated(Case(module(lambda self, x: torch.only_here(x)), (torch.randn(2),)))
    assert report.ok
    assert "only_here" in report.results[0].reason


def test_misuse_is_still_refused_and_steps_are_still_logged(caplog):
    with pytest.raises(UsageError, match="refuses its inputs"):
        isolated(Case(nn.Linear(4, 2), (torch.randn(3),)))
    with pytest.raises(UsageError, match="needs isolate"):
        verify(healthy(), isolate=False, memory=1)
    with caplog.at_level(logging.DEBUG, "harness"):
        isolated(healthy())
    assert "exporting" in caplog.messages


@pytest.mark.forgiving
def test_an_unforeseen_exception_is_a_finding_unless_a_debugger_wants_it():
    case = Case(module(lambda self, x: sys.exit(7)), (torch.randn(2),))
    (finding,) = check(case).findings
    assert (finding.cause, finding.severity) == ("harness-error", "error")
    assert finding.source.startswith(__file__)
    with pytest.raises(SystemExit):
        check(case, isolate=False)


CASES = """
import os, pathlib, torch
from harness import Case

class Bad(torch.nn.Module):
    def forward(self, x):
        {}

x = (torch.ones(2),)
CASES = [Case(torch.nn.ReLU(), x, name="first"), Case(Bad(), x, name="bad"),
         Case(torch.nn.Tanh(), x, name="last")]
"""
HANG = 'pathlib.Path("hanging").write_text(str(os.getpid())); __import__("time").sleep(600)'
COMMANDS = {
    "command": ["harness.cli", "verify", "--json", "report.json"],
    "pytest": ["pytest", "-k", "export or outputs", "--parity-report", "report.json"],
}


def start(folder, way, body):
    (folder / "cases.py").write_text(CASES.format(body))
    (folder / "conftest.py").write_text('pytest_plugins = ["harness.plugin"]')
    (folder / "test_it.py").write_text("from harness.suite import *")
    settings = """
        [tool.onnx-parity]
        cases = ["cases.py"]
        exporter = "torchscript"
        examples = 0
    """
    (folder / "pyproject.toml").write_text(textwrap.dedent(settings))
    (folder / "tmp").mkdir()
    paths = {"TMPDIR": str(folder / "tmp"), "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", *COMMANDS[way]]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    return subprocess.Popen(command, cwd=folder, env=os.environ | paths, preexec_fn=heed)


def statuses(folder):
    results = json.loads((folder / "report.json").read_text())["results"]
    return {r["case"]: r["status"] for r in results if r["check"] == "export"}


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("way", COMMANDS)
@pytest.mark.nightly
def test_the_command_and_the_suite_supervise_by_default(tmp_path, way):
    assert start(tmp_path, way, "os.abort()").wait() == 1
    assert statuses(tmp_path) == {"first": "passed", "bad": "failed", "last": "passed"}


@pytest.mark.parametrize(
    ("way", "number", "exit_code"),
    [
        ("command", signal.SIGINT, 130),
        ("command", signal.SIGTERM, 143),
        ("command", signal.SIGKILL, -9),
        ("pytest", signal.SIGTERM, -15),
    ],
)
@pytest.mark.nightly
def test_a_run_that_is_ended_leaves_its_results_and_nothing_else(tmp_path, way, number, exit_code):
    run = start(tmp_path, way, HANG)
    wait_until((tmp_path / "hanging").exists)
    family = psutil.Process(run.pid).children(recursive=True)
    run.send_signal(number)
    assert run.wait() == exit_code

    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(is_gone, family)))
    assert not [file for file in (tmp_path / "tmp").iterdir() if "parity" in file.name]
    if number != signal.SIGKILL:
        assert statuses(tmp_path)["first"] == "passed"
        assert "interrupted" in str(Report.load(tmp_path / "report.json"))
