"""What CUDA needs, as far as it can be shown with no GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from harness import Case, UsageError, verify
from harness.core.errors import FaultError
from harness.core.findings import Finding
from harness.core.providers import CPU, Provider, parse_provider
from harness.model import gpu
from harness.model.isolation import whole_float32
from harness.pipeline import overlap
from harness.runtime import devices, remote
from harness.runtime.process import Worker
from harness.runtime.refusals import refusal
from harness.runtime.registry import runtime_for
from tests.pipeline.test_overlap import forks, is_exporting, large
from tests.runtime.test_providers import RIGHT
from tests.support import check, errors, impostor, module, written

GIB = 2**30
ONES = {"x": torch.ones(3).numpy()}
TAKE_A_TURN = """
import fcntl, sys
from harness.runtime.devices import Device
fcntl.flock(Device(sys.argv[1], False)._lock, getattr(fcntl, sys.argv[2]) | fcntl.LOCK_NB)
"""


def others_may(device, lock):
    line = [sys.executable, "-c", TAKE_A_TURN, device.name, lock]
    return subprocess.run(line, capture_output=True).returncode == 0


@pytest.fixture
def device(tmp_path, monkeypatch):
    """The CPU provider is shared as a GPU of 80 GiB would be, of which `device.free` is left."""
    device = devices.Device(str(tmp_path), is_nvidias=False)
    device.free = 70 * GIB
    device.memory = lambda: devices.DeviceMemory(device.free, 80 * GIB)
    monkeypatch.setattr(remote, "device_of", lambda provider: device)
    return device


def test_a_device_has_one_name_in_all_processes(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, 1")
    found = [devices.device_of(parse_provider(n)) for n in ("cuda", "tensorrt:device_id=1", "cpu")]
    assert [device and device.name for device in found] == ["3", "1", None]


@pytest.mark.parametrize(("free", "is_shared"), [(70, True), (10, False)])
def test_a_device_is_shared_until_it_is_short(device, tmp_path, free, is_shared):
    device.free = free * GIB
    with runtime_for().open(written(tmp_path, RIGHT), CPU, 60) as session:
        assert others_may(device, "LOCK_SH") == is_shared
        assert not others_may(device, "LOCK_EX")
        assert session.run(ONES)[0].tolist() == [2, 2, 2]
    assert others_may(device, "LOCK_EX")


def test_a_large_file_needs_more_room(device):
    assert not device.is_short(GIB)
    assert device.is_short(20 * GIB)


def test_a_session_that_idles_leaves_the_device_to_others(device, tmp_path):
    with runtime_for().apart() as apart, apart.open(written(tmp_path, RIGHT), CPU, 60) as idle:
        assert others_may(device, "LOCK_EX")
        assert idle.run(ONES)[0].tolist() == [2, 2, 2]


@pytest.mark.parametrize(("free", "keeps_it"), [(70, True), (10, False)])
def test_an_idle_worker_keeps_its_context_while_there_is_room(device, tmp_path, free, keeps_it):
    device.free = free * GIB
    with runtime_for().apart() as runtime:
        with runtime.open(written(tmp_path, RIGHT), CPU, 60):
            pass
        assert (runtime.of(CPU).worker.pid is not None) == keeps_it


def test_a_device_that_others_have_filled_is_no_finding(device, tmp_path, monkeypatch):
    def run(session, *request):
        if others_may(device, "LOCK_SH"):
            raise FaultError(Finding("run-error", "model", "full", cause="out-of-memory"))
        return plain_run(session, *request)

    plain_run = remote.RemoteSession._send
    monkeypatch.setattr(remote.RemoteSession, "_send", run)
    with runtime_for().open(written(tmp_path, RIGHT), CPU, 60) as session:
        assert session.run(ONES)[0].tolist() == [2, 2, 2]


@forks
def test_an_export_that_fails_only_in_a_fork_is_no_finding():
    here = os.getpid()

    def forward(self, x):
        if os.getpid() != here:
            raise RuntimeError("CUDA error: initialization error")
        return self.layer(x)

    assert check(large(forward), exporter="torchscript").ok


@forks
def test_no_export_is_forked_once_a_driver_is_open(tmp_path, monkeypatch):
    def forward(self, x):
        if is_exporting():
            (tmp_path / f"{os.getpid()}.pid").touch()
        return self.layer(x)

    monkeypatch.setattr(overlap, "_DRIVERS", (str(tmp_path / "nvidia"),))
    with (tmp_path / "nvidiactl").open("w"):
        assert check(large(forward), exporter="torchscript").ok
    assert [file.stem for file in tmp_path.glob("*.pid")] == [str(os.getpid())]


@pytest.mark.parametrize(
    "pick",
    [
        nn.functional.embedding,
        lambda ids, table: table[ids],
        lambda ids, table: table.index_select(0, ids),
        lambda ids, table: table.gather(0, ids[:, None]),
        lambda ids, table: table.index_add(0, ids, table[:2]),
        lambda ids, table: table.scatter(0, ids[:, None], 1.0),
        lambda ids, table: nn.functional.nll_loss(table.t()[:2], ids),
    ],
)
def test_no_index_out_of_range_reaches_a_device(pick, monkeypatch):
    class Kernels(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            try:
                return operator(*args, **(kwargs or {}))
            except (IndexError, RuntimeError):
                assert not any(arg is table for arg in args), "the device would be lost"
                raise

    table = torch.randn(5, 3)
    monkeypatch.setattr(gpu, "is_on_a_gpu", torch.is_tensor)
    with Kernels(), gpu.guarded(uses_a_gpu=True):
        right = pick(torch.tensor([0, 4]), table)
        with pytest.raises((IndexError, RuntimeError)):
            pick(torch.tensor([0, 5]), table)
    assert right.equal(pick(torch.tensor([0, 4]), table))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("isolate", [False, True])
def test_a_model_on_the_gpu_with_an_embedding(isolate):
    model = module(lambda self, ids, at: self.table(ids)[:, at], table=nn.Embedding(10, 4)).cuda()
    case = Case(model, (torch.tensor([[1, 2, 3]]).cuda(), torch.tensor([0, 2]).cuda()))
    assert not errors(verify(case, isolate=isolate, examples=24))
    assert torch.ones(2).cuda().sum() == 2


def test_another_index_among_equal_maxima_is_no_error(tmp_path):
    def last_of_equals(self, x):
        values, indices = nn.functional.max_pool2d(x.flip(2, 3), 2, return_indices=True)
        return values.flip(2, 3), 15 - indices.flip(2, 3)

    def any_index(self, x):
        values, indices = nn.functional.max_pool2d(x, 2, return_indices=True)
        return values, indices + 1

    x = torch.tensor([[0.0, 1, 0, 1], [1, 0, 1, 0]] * 2)[None, None]
    case = Case(nn.MaxPool2d(2, return_indices=True), (x,))
    assert not errors(check(case, onnx=impostor(case, last_of_equals, tmp_path)))
    case = Case(case.model, (torch.randn(1, 1, 4, 4),))
    assert errors(check(case, onnx=impostor(case, any_index, tmp_path))) == [("value", "output.1")]


def test_a_fault_of_every_provider_is_shown_once(tmp_path):
    case = Case(nn.Tanh(), (torch.randn(3),))
    file = impostor(case, lambda self, x: x.sigmoid(), tmp_path)
    report = check(case, onnx=file, providers=["cpu", "cpu:arithmetic=half"], diagnose=False)
    assert [r.status for r in report.results if r.check == "outputs"] == ["failed"] * 2
    (finding,) = report.findings
    assert "also on cpu" in finding.message
    assert str(report).count("differs") == 1


@pytest.mark.parametrize("given", [True, "True", 1, "1"])
def test_tf32_is_on_however_it_is_asked_for(given):
    assert parse_provider(("cuda", {"use_tf32": given})).all_options["use_tf32"] == "1"
    with pytest.raises(UsageError, match="use_tf32"):
        parse_provider("cuda:use_tf32=maybe")


def test_the_report_has_the_version_that_ran(tmp_path):
    """With two builds installed, the files of one lie under the version of the other."""
    for build, version in (("onnxruntime", "0.1"), ("onnxruntime_gpu", "0.2")):
        (folder := tmp_path / f"{build}-{version}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {build}\nVersion: {version}\n")
    program = """
import onnxruntime, torch
from harness import Case, verify
report = verify(Case(torch.nn.Tanh(), torch.ones(2)), "torchscript", examples=0, providers=["cpu"])
assert report.environment["onnxruntime"] == onnxruntime.__version__, report.environment
"""
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": path}, check=True
    )


def test_tf32_is_off_unless_it_is_asked_for():
    assert Provider("cuda").all_options["use_tf32"] == "0"
    worker = Worker(sys.executable)
    for allows in (False, True):
        worker.start(allows)
        environment = Path(f"/proc/{worker.pid}/environ").read_bytes()
        assert (b"NVIDIA_TF32_OVERRIDE=0" in environment) != allows
    worker.stop()


def test_the_reference_multiplies_in_whole_float32():
    torch.set_float32_matmul_precision("high")
    try:
        with whole_float32(on_gpu=True):
            assert not torch.backends.cudnn.allow_tf32
            assert torch.get_float32_matmul_precision() == "highest"
        assert torch.backends.cudnn.allow_tf32
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(
    "text",
    ["CUDA failure 2: out of memory ; GPU=0", "CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED"],
)
def test_a_full_device_is_named_as_the_cause(text):
    assert refusal("run-error", "running", text, Path("m.onnx")).cause == "out-of-memory"
