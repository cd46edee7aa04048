"""Threads, a reader that leaves, a cases file that exits, and an exporter that dies."""

import subprocess
import sys
from pathlib import Path

import pytest

from harness import Report

# The waits make the first export begin and end first. They run out if exports take turns.
TWO_THREADS = """\
import threading
import torch
from harness import Case, export, verify

case = Case(torch.nn.Tanh(), (torch.randn(4),))
graph = export(case, "tanh.onnx").path.read_bytes()
first_began, second_began, first_ended = (threading.Event() for _ in range(3))

def run(began, goes_on):
    def exporter(model, args, kwargs, path):
        began.set()
        goes_on.wait(5)
        with open(path, "wb") as file:
            file.write(graph)

    try:
        verify(case, exporter, examples=0)
    finally:
        first_ended.set()

first = threading.Thread(target=run, args=(first_began, second_began))
second = threading.Thread(target=run, args=(second_began, first_ended))
first.start()
first_began.wait(60)
second.start()
first.join()
second.join()
print("still heard")
"""
ABORTS = """\
import os
import resource

def export(model, args, kwargs, path):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()
"""
WITH_ARGPARSE = """\
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--checkpoint", required=True)
parser.parse_args()
"""


def test_two_threads_leave_stdout_working():
    """Run `verify` in two threads at once, then print."""
    Path("threads.py").write_text(TWO_THREADS)
    line = [sys.executable, "threads.py"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300, check=True)
    assert "still heard" in done.stdout


def test_the_report_outlives_the_reader(cases):
    """`verify cases.py --json r.json | head -1` with two cases."""
    cases.write_text(cases.read_text() + 'other = Case(model, (torch.randn(3, 16),), name="b")\n')
    line = [sys.executable, "-m", "harness.cli", "verify", cases, "--examples=0", "--json=r.json"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as running:
        running.stdout.readline()
        running.stdout.close()
        running.wait(300)
    assert any(r.case == "net" and r.status == "passed" for r in Report.load("r.json").results)


@pytest.mark.parametrize("code", [WITH_ARGPARSE, "import sys\nsys.exit(0)\n"], ids=["args", "exit"])
def test_a_cases_file_that_exits_is_refused(code, cases, process):
    """`verify` a file that parses arguments or calls `sys.exit`."""
    cases.write_text(code + cases.read_text())
    done = process("verify", cases, "--examples=0")
    assert "Traceback" not in done.stderr
    assert done.returncode in (1, 2)


def test_export_outlives_the_exporter(cases, process):
    """`export` with an exporter that aborts."""
    Path("tool.py").write_text(ABORTS)
    done = process("export", cases, "model.onnx", "--exporter=tool.py:export")
    assert done.returncode in (1, 2)
    assert not Path("model.onnx").exists()
