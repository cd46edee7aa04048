"""The worker process: crashes, hangs and restarts."""

import os
import signal
import threading
import time

import torch

from harness import Case
from harness.runtime.process import shared_worker
from tests.support import check, errors, module, written

IDENTITY = Case(module(lambda self, x: x + 0), torch.ones(1), name="identity")
GOOD = "g (float[1] x) => (float[1] y) { y = Identity(x) }"
ENDLESS = """g (float[1] x) => (float[1] y) <int64 n = {4000000000000000000}, bool go = {1}> {
    y = Loop(n, go, x) <body = step (int64 i, bool c, float[1] a) => (bool d, float[1] b) {
        d = Identity(c)
        b = Sin(a)
    }>
}"""


def assert_the_run_goes_on(tmp_path):
    assert check(IDENTITY, onnx=written(tmp_path, GOOD)).ok


def test_the_worker_persists_and_has_no_torch(tmp_path):
    assert_the_run_goes_on(tmp_path)
    first = shared_worker().pid
    assert_the_run_goes_on(tmp_path)
    assert shared_worker().pid == first != os.getpid()
    assert shared_worker().greeting["torch"] is False


def test_a_hang_is_a_timeout(tmp_path):
    report = check(IDENTITY, onnx=written(tmp_path, ENDLESS), timeout=1)
    assert errors(report) == [("timeout", "model")]
    assert_the_run_goes_on(tmp_path)


def test_a_worker_killed_at_work_is_a_crash(tmp_path):
    assert_the_run_goes_on(tmp_path)
    worker = shared_worker()

    def kill_once_busy(pid):
        while worker.lock.acquire(blocking=False):
            worker.lock.release()
            time.sleep(0.01)
        time.sleep(0.5)
        os.kill(pid, signal.SIGKILL)

    threading.Thread(target=kill_once_busy, args=(worker.pid,), daemon=True).start()
    (finding,) = check(
        IDENTITY, onnx=written(tmp_path, ENDLESS), timeout=60, diagnose=False
    ).findings
    assert finding.code == "crash"
    assert "SIGKILL" in finding.message
    assert_the_run_goes_on(tmp_path)


def test_a_worker_killed_while_idle_is_not_the_files_fault(tmp_path):
    assert_the_run_goes_on(tmp_path)
    pid = shared_worker().pid
    os.kill(pid, signal.SIGKILL)
    assert_the_run_goes_on(tmp_path)
    assert shared_worker().pid != pid
