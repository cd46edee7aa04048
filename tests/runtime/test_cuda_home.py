"""The environment of `onnx-parity install cuda`, with this one standing in for it."""

import sys

import pytest

from harness.cli import main
from harness.core.providers import CPU, Provider
from harness.runtime.registry import runtime_for

CUDA = Provider("cuda")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_PARITY_HOME", str(tmp_path))
    (python := tmp_path / "cuda" / "bin" / "python").parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    return tmp_path / "cuda"


def test_only_cuda_goes_there_and_only_once_it_is_whole(home):
    assert runtime_for().python_for(CUDA) == sys.executable
    (home / "installed").touch()
    runtime = runtime_for(providers=[CPU, CUDA])
    assert runtime.python_for(CUDA) == str(home / "bin" / "python")
    assert runtime.python_for(CPU) == sys.executable
    assert "onnxruntime-gpu" in runtime.versions()
    assert runtime_for(sys.executable).python_for(CUDA) == sys.executable


def test_a_failed_install_keeps_the_earlier_one(home):
    assert main(["install", "cuda", "--build", str(home / "absent.whl")]) == 2
    assert [*home.parent.iterdir()] == [home]
    assert (home / "bin" / "python").exists()
