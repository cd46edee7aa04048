"""Providers, and onnxruntime in other environments. `tox -e openvino` sets those up."""

import os
import subprocess
import sys

import pytest
import torch

from harness import Case, UsageError, verify
from harness.core.errors import FaultError
from harness.core.providers import Provider, parse_provider
from harness.runtime.process import shared_worker
from harness.runtime.registry import runtime_for
from tests.support import ZOO, check, errors, module, planted, read, result, write, written

DOUBLE = Case(module(lambda self, x: x * 2), torch.randn(3), name="double")
RIGHT = "g (float[3] x) => (float[3] y) { y = Add(x, x) }"
OPENVINO = ("openvino", {"device_type": "CPU", "precision": "FP32"})


def environment(name):
    variable = f"PARITY_TEST_{name.upper()}_PYTHON"
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


def has_cuda(python=None):
    return runtime_for(python).why_unavailable(Provider("cuda")) is None


def wrong_mlp(folder):
    def plant(graph):
        write(graph, "3.weight", read(graph, "3.weight") * 1.001)

    return planted(ZOO["float32_mlp"], folder, plant)


@pytest.mark.parametrize(
    "given",
    ["OpenVINO: precision=FP32, device_type=CPU", ("OpenVINOExecutionProvider", OPENVINO[1])],
)
def test_ways_to_name_a_provider(given):
    assert str(parse_provider(given)) == "openvino:device_type=CPU,precision=FP32"


def test_a_value_may_have_a_comma():
    options = parse_provider("openvino:device_type=HETERO:GPU,CPU,precision=FP32").options
    assert dict(options) == {"device_type": "HETERO:GPU,CPU", "precision": "FP32"}


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"providers": ["opnvino"]}, "Did you mean 'openvino'"),
        ({"providers": ["cuda:1"]}, "name:key=value"),
        ({"runtime_python": "absent/python"}, "no program"),
        ({"runtime_python": "false"}, "must be a Python that has numpy and onnxruntime"),
    ],
)
def test_misuse(options, match):
    with pytest.raises(UsageError, match=match):
        verify(DOUBLE, **options)


def test_an_environment_without_onnxruntime_is_named(tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))  # must not reach the worker
    with pytest.raises(UsageError, match="No module named 'numpy'"):
        verify(DOUBLE, runtime_python=tmp_path)


def test_a_provider_that_takes_no_node_is_an_error(tmp_path):
    if "AzureExecutionProvider" not in shared_worker().greeting["providers"]:
        pytest.skip("needs the Azure provider, which starts and takes no ordinary node")
    report = check(DOUBLE, onnx=written(tmp_path, RIGHT), providers=["azure", "cpu"])
    assert errors(report) == [("provider", "azure")]
    shares = {r.provider: r.provider_share for r in report.results if r.check == "outputs"}
    assert shares == {"azure": 0, "cpu": 1}


@pytest.mark.parametrize("build", [None, "gpu"], ids=["cpu_build", "gpu_build"])
def test_without_a_gpu_nothing_is_a_cuda_pass(tmp_path, build):
    python, path = build and environment(build), written(tmp_path, RIGHT)
    if has_cuda(python):
        pytest.skip("CUDA works here")
    assert ("CUDAExecutionProvider" in shared_worker(python).greeting["providers"]) or not build

    report = verify(DOUBLE, onnx=path, runtime_python=python)
    assert report.ok
    on_cuda = [r for r in report.results if r.provider == "cuda"]
    assert {r.status for r in on_cuda} == {"skipped"}
    assert all("CUDAExecutionProvider" in r.reason for r in on_cuda)

    named = verify(DOUBLE, onnx=path, providers=["cuda"], runtime_python=python)
    assert errors(named) == [("provider", "cuda")]
    assert "passed" not in {r.status for r in named.results if r.provider == "cuda"}
    with pytest.raises(FaultError), runtime_for(python).open(path, Provider("cuda"), 60):
        pass


def test_an_older_onnxruntime_with_an_older_numpy(tmp_path):
    python = environment("old")
    (tmp_path / "known.toml").write_text(
        '[[fault]]\ncase = "float32_mlp"\ncode = "value"\nonnxruntime = "<1.18"\nreason = "Old."'
    )
    options = {"exporter": "torchscript", "opset": 17, "runtime_python": python}
    report = check(ZOO["integers"], **options)
    assert report.ok
    assert (report.environment["onnxruntime"], report.environment["runtime-numpy"][:2]) == (
        "1.17.3",
        "1.",
    )
    assert "no bfloat16" in result(check(ZOO["bfloat16_storage"], **options), "outputs").reason
    # This build has no record of where nodes run, so the share comes from a profile.
    assert errors(check(ZOO["integers"], providers=["azure"], **options)) == [("provider", "azure")]

    def plant(graph):
        write(graph, "3.weight", read(graph, "3.weight") * 2)

    path = planted(ZOO["float32_mlp"], tmp_path, plant, exporter="torchscript", opset=17)
    known = {"onnx": path, "known_faults": tmp_path / "known.toml"}
    assert check(ZOO["float32_mlp"], runtime_python=python, **known).ok
    assert not check(ZOO["float32_mlp"], **known).ok


def on_openvino(case, provider=OPENVINO, **options):
    report = check(case, providers=[provider], runtime_python=environment("openvino"), **options)
    return result(report, "outputs")


def test_openvino_runs_a_whole_graph():
    outputs = on_openvino(ZOO["float32_mlp"])
    assert (outputs.status, outputs.provider_share) == ("passed", 1)
    assert outputs.provider_options == "device_type=CPU,precision=FP32"


def test_openvino_with_partial_fallback():
    layer = torch.nn.Linear(3, 3)
    model = module(lambda self, x: torch.linalg.det(self.layer(x).tanh()), layer=layer)
    outputs = on_openvino(Case(model, torch.randn(4, 3, 3)))
    assert outputs.status == "passed"
    assert 0 < outputs.provider_share < 1


def test_openvino_with_complete_fallback():
    outputs = on_openvino(Case(module(lambda self, x: torch.linalg.det(x)), torch.randn(4, 3, 3)))
    assert [(f.code, outputs.provider_share) for f in outputs.findings] == [("provider", 0)]


def test_a_fault_of_the_file_is_not_blamed_on_the_provider(tmp_path):
    (finding,) = on_openvino(ZOO["float32_mlp"], onnx=wrong_mlp(tmp_path)).findings
    assert (finding.code, finding.stage) == ("value", None)
    assert "has this bug too" in finding.message


def test_a_fault_of_the_provider_is_blamed_on_it():
    # OpenVINO computes 64-bit integers in 32 bits.
    case = Case(module(lambda self, x: x * x + x), torch.tensor([2**20, 3]))
    (finding,) = on_openvino(case).findings
    assert (finding.code, finding.stage) == ("value", "runtime")


def test_a_bad_provider_option_is_an_error():
    outputs = on_openvino(DOUBLE, ("openvino", {"device_type": "TOASTER"}))
    assert [finding.code for finding in outputs.findings] == ["provider"]


@pytest.mark.cuda
def test_cuda_passes_a_right_file_and_fails_a_wrong_one(tmp_path):
    python = os.environ.get("PARITY_TEST_GPU_PYTHON")
    if not has_cuda(python):
        pytest.skip("CUDA does not work here")
    options = {"providers": ["cuda"], "runtime_python": python}
    outputs = result(check(ZOO["resnet"], **options), "outputs")
    assert outputs.status == "passed"
    assert outputs.provider_share > 0.5
    (finding,) = result(
        check(ZOO["float32_mlp"], onnx=wrong_mlp(tmp_path), **options), "outputs"
    ).findings
    assert "has this bug too" in finding.message
