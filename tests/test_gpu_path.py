"""What CUDA needs, as far as it can be shown with no GPU."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

from harness.core.providers import CPU, Provider, parse_provider
from harness.model.isolation import whole_float32
from harness.runtime import devices, remote
from harness.runtime.process import Worker
from harness.runtime.refusals import refusal
from harness.runtime.registry import runtime_for
from tests.support import written
from tests.test_providers import RIGHT

TAKE_A_TURN = """
import sys
from harness.runtime.devices import turn_on
turn_on(sys.argv[1]).acquire(timeout=0)
"""


def is_free(device):
    done = subprocess.run([sys.executable, "-c", TAKE_A_TURN, device], capture_output=True)
    return done.returncode == 0


@pytest.fixture
def device(tmp_path, monkeypatch):
    """The CPU provider takes turns as a GPU's does."""
    name = "".join(filter(str.isalnum, str(tmp_path)))
    monkeypatch.setattr(remote, "device_of", lambda provider: name)
    return name


def test_each_device_has_its_own_turn(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, 1")
    names = ("cuda", "tensorrt:device_id=1", "cpu")
    assert [devices.device_of(parse_provider(name)) for name in names] == ["3", "1", None]


def test_a_session_that_idles_leaves_the_device_to_others(device, tmp_path):
    file, runtime = written(tmp_path, RIGHT), runtime_for()
    with runtime.apart() as apart, apart.open(file, CPU, 60) as idle:
        assert is_free(device)
        with runtime.open(file, CPU, 60):
            assert not is_free(device)
            assert idle.run({"x": torch.ones(3).numpy()})[0].tolist() == [2, 2, 2]


def test_only_two_idle_workers_keep_their_context(device, tmp_path):
    with ExitStack() as stack:
        runtimes = [stack.enter_context(runtime_for().apart()) for _ in range(3)]
        for runtime in runtimes:
            with runtime.open(written(tmp_path, RIGHT), CPU, 60):
                pass
        assert [runtime.worker.pid is not None for runtime in runtimes] == [True, True, False]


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
