"""Plugin providers, on WebGPU. docs/guides/providers.md says how to run that without a GPU."""

import json
import os
import subprocess
import sys

import pytest
import torch

from harness import Case, UsageError, verify
from harness.cli import main
from harness.core.errors import FaultError
from harness.core.providers import Provider, parse_provider
from harness.runtime.process import shared_worker
from harness.runtime.registry import runtime_for
from tests.runtime.test_providers import DOUBLE, RIGHT, wrong_mlp
from tests.support import ZOO, check, errors, module, result, upstream, written

WEBGPU = Provider("webgpu")


@pytest.fixture
def webgpu():
    if reason := runtime_for().why_unavailable(WEBGPU):
        pytest.skip(reason)
    return {"providers": ["webgpu"]}


@pytest.fixture
def library(webgpu):
    return pytest.importorskip("onnxruntime_ep_webgpu").get_library_path()


@pytest.mark.parametrize(
    "given",
    [
        "lib/libonnxruntime_providers_npu.so:device_id=1",
        "NPU: library=lib/libonnxruntime_providers_npu.so, device_id=1",
        ("lib/libonnxruntime_providers_npu.so", {"device_id": 1}),
    ],
)
def test_ways_to_name_a_library(given):
    provider = parse_provider(given)
    assert (provider.name, provider.all_options) == ("npu", {"device_id": "1"})
    assert provider.library == "lib/libonnxruntime_providers_npu.so"


def test_a_library_that_is_absent_or_no_plugin_is_no_pass(tmp_path):
    with pytest.raises(UsageError, match="no such file"):
        verify(DOUBLE, providers=[tmp_path / "libnpu.so"])
    (tmp_path / "libnpu.so").write_text("no library")
    report = check(DOUBLE, onnx=written(tmp_path, RIGHT), providers=[tmp_path / "libnpu.so"])
    assert errors(report) == [("provider", "npu")]
    assert "libnpu.so" in str(report)


def test_a_right_file_passes_and_a_wrong_one_does_not(webgpu, tmp_path):
    outputs = result(check(ZOO["resnet"], **webgpu), "outputs")
    assert (outputs.status, outputs.provider) == ("passed", "webgpu")
    assert outputs.provider_share > 0.9
    report = check(ZOO["float32_mlp"], onnx=wrong_mlp(tmp_path), diagnose=False, **webgpu)
    assert "has this bug too" in result(report, "outputs").findings[0].message


@pytest.mark.skipif(
    "swiftshader" not in os.environ.get("VK_ICD_FILENAMES", ""), reason="needs that adapter's Sin"
)
def test_the_node_of_a_providers_fault_is_not_the_first_that_rounds_otherwise(webgpu):
    weight = torch.randn(8, 8)
    case = Case(module(lambda self, x: (x @ weight * 3).sin() + x), torch.randn(4, 8))
    report = verify(case, examples=0, **webgpu)
    upstream(not report.ok)
    assert (report.findings[0].stage, report.findings[0].node) == ("runtime", "node_sin")
    assert "opset=23; then more falls back to the CPU" in report.findings[0].message


def test_a_file_of_which_it_takes_no_node_is_no_pass(webgpu, tmp_path):
    case = Case(module(lambda self, x: torch.linalg.det(x)), torch.randn(4, 3, 3))
    file = written(tmp_path, "g (float[4, 3, 3] x) => (float[4] y) { y = Det(x) }")
    assert errors(check(case, onnx=file, **webgpu)) == [("provider", "webgpu")]
    unasked = check(case, onnx=file, providers=["cpu", Provider("webgpu", required=False)])
    assert unasked.ok
    assert {r.status for r in unasked.results if r.provider == "webgpu"} == {"skipped"}


def test_a_device_that_is_not_there(webgpu, tmp_path):
    report = check(DOUBLE, onnx=written(tmp_path, RIGHT), providers=["webgpu:device_id=7"])
    assert errors(report) == [("provider", "webgpu")]
    assert "none is number 7" in str(report)


def test_a_bundle_names_a_library_and_never_loads_it_unasked(library, tmp_path, capsys):
    file = written(tmp_path, "g (float[3] x) => (float[3] y) { y = Mul(x, x) }")
    report = check(DOUBLE, onnx=file, providers=[library], bundles=tmp_path / "out")
    assert result(report, "outputs").provider_share == 1
    (about,) = tmp_path.glob("out/*/bundle.json")
    assert library not in json.dumps(json.loads(about.read_text()) | {"finding": None})
    assert main(["replay", str(about.parent)]) == 2
    assert "--library" in capsys.readouterr().err
    assert main(["replay", str(about.parent), "--library", library]) == 1

    stored = json.loads(about.read_text())
    stored["job"]["providers"] = [library]
    about.write_text(json.dumps(stored))
    assert main(["replay", str(about.parent)]) == 2
    assert "names a library" in capsys.readouterr().err


def test_a_bundles_script_finds_the_package(webgpu, tmp_path):
    file = written(tmp_path, "g (float[3] x) => (float[3] y) { y = Mul(x, x) }")
    check(DOUBLE, onnx=file, bundles=tmp_path / "out", **webgpu)
    (script,) = tmp_path.glob("out/*/repro.py")
    assert subprocess.run([sys.executable, script], check=False).returncode == 1


def test_the_worker_is_replaced_after_an_error_of_the_device(webgpu, tmp_path):
    x = torch.ones(3).numpy()
    with runtime_for().open(written(tmp_path, RIGHT), WEBGPU, 60) as session:
        before = shared_worker().pid
        with pytest.raises(FaultError):
            session.run({"x": x[:2]})
        assert session.run({"x": x})[0].tolist() == [2, 2, 2]
        assert shared_worker().pid != before


def test_the_command_lists_what_works_and_why_not(capsys):
    assert main(["providers"]) == 0
    assert "  cpu          works" in capsys.readouterr().out
    assert main(["providers", "CPU", "rknpu"]) == 1
    assert "no: this build of onnxruntime has no" in capsys.readouterr().out
