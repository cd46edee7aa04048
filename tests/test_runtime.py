"""The worker process: crashes, hangs, restarts and providers."""

import os
import signal
import threading
import time

import pytest
import torch

from harness import Case, verify
from harness.errors import FaultError
from harness.runtime.process import shared_worker
from harness.runtime.providers import Provider
from harness.runtime.session import open_session, why_unavailable
from tests.support import ZOO, check, codes, errors, module, planted, read, result, write, written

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
    (finding,) = check(IDENTITY, onnx=written(tmp_path, ENDLESS), timeout=60).findings
    assert finding.code == "crash"
    assert "SIGKILL" in finding.message
    assert_the_run_goes_on(tmp_path)


def test_a_worker_killed_while_idle_is_not_the_files_fault(tmp_path):
    assert_the_run_goes_on(tmp_path)
    pid = shared_worker().pid
    os.kill(pid, signal.SIGKILL)
    assert_the_run_goes_on(tmp_path)
    assert shared_worker().pid != pid


@pytest.fixture
def without_cuda():
    if why_unavailable(shared_worker(), Provider("cuda")) is None:
        pytest.skip("CUDA works here")


@pytest.mark.usefixtures("without_cuda")
def test_cuda_that_does_not_work_is_skipped_unless_named(tmp_path):
    path = written(tmp_path, GOOD)
    report = verify(IDENTITY, onnx=path)
    assert report.ok
    on_cuda = [r for r in report.results if r.provider == "cuda"]
    assert on_cuda
    assert all(r.status == "skipped" and "CUDAExecutionProvider" in r.reason for r in on_cuda)

    named = verify(IDENTITY, onnx=path, providers=["cuda"])
    assert errors(named) == [("provider", "cuda")]
    assert "passed" not in {r.status for r in named.results if r.provider == "cuda"}


@pytest.mark.usefixtures("without_cuda")
def test_a_session_that_fell_back_to_the_cpu_is_refused(tmp_path):
    with (
        pytest.raises(FaultError) as raised,
        open_session(shared_worker(), written(tmp_path, GOOD), Provider("cuda"), 60),
    ):
        pass
    assert raised.value.finding.code in ("provider", "load-error")


@pytest.mark.cuda
def test_cuda_passes_a_right_file_and_fails_a_wrong_one(tmp_path):
    if reason := why_unavailable(shared_worker(), Provider("cuda")):
        pytest.skip(reason)
    assert result(check(ZOO["resnet"], providers=["cuda"]), "outputs").status == "passed"
    case = ZOO["float32_mlp"]
    path = planted(case, tmp_path, lambda g: write(g, "3.weight", read(g, "3.weight") * 1.001))
    assert codes(check(case, onnx=path, providers=["cuda"])) == {"value"}
