"""OpenVINO, OpenCV and onnxruntime-web. Each test is skipped where its runtime is not installed."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import torch

from harness import Case, Report, UsageError, export, fix, verify
from harness.cli import main
from harness.core.errors import FaultError
from harness.core.job import Job
from harness.core.providers import parse_runtime
from harness.core.runtimes import OTHER_RUNTIMES
from harness.report.render.text import summary
from harness.runtime.process import worker_of
from harness.runtime.registry import runtime_for
from tests.runtime.test_providers import DOUBLE, RIGHT, wrong_mlp
from tests.support import ZOO, errors, module, result, written

OPENVINO = "openvino:precision=f32"
ALL = [OPENVINO, "opencv", "web", "web-webgpu"]
DETERMINANT = Case(
    module(lambda self, x: torch.linalg.det(x * 2) + 1), torch.randn(2, 3, 3), name="det"
)


def needed(name):
    if reason := runtime_for().why_unavailable(parse_runtime(name)[0]):
        pytest.skip(reason)
    return name


@pytest.fixture(params=ALL)
def runtime(request):
    return needed(request.param)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"runtime": " OpenVINO "}, ["openvino-cpu"]),
        ({"runtime": "opencv, Web;web_webgpu"}, ["opencv-cpu", "web-wasm", "web-webgpu"]),
        (
            {"runtime": "web,openvino:a=1,b=x,y, OpenCV"},
            ["web-wasm", "openvino-cpu:a=1,b=x,y", "opencv-cpu"],
        ),
        ({"runtime": ["onnxruntime", "onnxruntime-web"]}, ["cpu", "cuda", "web-wasm"]),
        ({"runtime": ("openvino-gpu", {"precision": "f32"})}, ["openvino-gpu:precision=f32"]),
        ({"runtime": "openvino", "providers": ["openvino"]}, ["openvino", "openvino-cpu"]),
    ],
)
def test_ways_to_name_a_runtime(options, names):
    assert [*map(str, Job(**options).providers)] == names


@pytest.mark.parametrize(
    "options",
    [
        {"runtime": "openvin"},
        {"runtime": []},
        {"runtime": 3},
        {"runtime": "opencv", "session_options": {"a.b": "1"}},
    ],
)
def test_what_cannot_be_meant_is_refused(options):
    with pytest.raises(UsageError):
        verify(DOUBLE, **options)


def test_a_runtime_that_is_absent_is_an_error_that_names_its_install(tmp_path):
    command = [sys.executable, "-m", "harness.cli", "providers", "web"]
    environment = os.environ | {"ONNX_PARITY_HOME": str(tmp_path), "NODE_PATH": ""}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == 1
    assert f"npm install --prefix {tmp_path} onnxruntime-web" in done.stdout


def test_a_right_file_passes_and_a_planted_fault_fails(runtime, tmp_path):
    report = verify(case := ZOO["float32_mlp"], runtime=runtime, exporter="torchscript", examples=8)
    assert report.ok
    assert result(report, "generated").examples == 8
    assert result(report, "outputs").runtime == runtime.partition(":")[0].partition("-")[0]
    assert OTHER_RUNTIMES[result(report, "outputs").runtime].package in report.environment
    wrong = verify(case, onnx=wrong_mlp(tmp_path), runtime=runtime, examples=0, diagnose=False)
    assert ("value", "output") in errors(wrong)


def test_weights_beside_the_file_are_found(runtime, tmp_path):
    case = ZOO["float32_mlp"]
    file = export(case, tmp_path / "m.onnx", "torchscript", external_data=True, size_threshold=0)
    assert verify(case, onnx=file, runtime=runtime, examples=0).ok


def test_a_fault_of_the_runtime_gets_its_node_and_a_bundle_that_stands_alone(tmp_path):
    report = verify(ZOO["float64_mlp"], runtime=needed("opencv"), examples=0, bundles=tmp_path)
    error = report.findings[0]
    assert (error.stage, error.node) == ("runtime", "node_tanh")
    script = f"{error.diagnosis.bundle}/repro.py"
    assert subprocess.run([sys.executable, "-I", script], check=False).returncode == 1
    assert main(["replay", error.diagnosis.bundle]) == 1


def test_the_grid_names_the_operator_that_a_runtime_lacks_and_fix_replaces_it(tmp_path):
    report = verify(DETERMINANT, runtime=["onnxruntime", needed(OPENVINO)], examples=0)
    line = next(line for line in summary(report.results) if line.startswith("det "))
    assert line.split(maxsplit=2) == ["det", "right", "cannot load: Det"]
    assert fix(DETERMINANT, tmp_path / "fixed.onnx", runtime=OPENVINO, examples=4).ok
    assert verify(DETERMINANT, onnx=tmp_path / "fixed.onnx", runtime=OPENVINO, examples=4).ok


def test_lower_precision_is_named_with_the_setting_that_ends_it(tmp_path):
    with runtime_for().open(
        written(tmp_path, RIGHT), parse_runtime(needed("openvino"))[0], 60
    ) as session:
        if session.precision == "float32":
            pytest.skip("OpenVINO computes in float32 on this CPU")
    error = verify(ZOO["float32_mlp"], runtime="openvino", examples=0).findings[0]
    assert (error.cause, error.stage) == ("lower-precision", "runtime")
    assert "INFERENCE_PRECISION_HINT" in error.message
    wrong = verify(ZOO["float32_mlp"], onnx=wrong_mlp(tmp_path), runtime="openvino", diagnose=False)
    assert wrong.findings[0].cause == "wrong-value"


def test_an_empty_batch_does_not_spoil_the_inputs_after_it():
    assert verify(
        ZOO["resnet"], runtime=needed(OPENVINO), exporter="torchscript", diagnose=False
    ).ok


def test_a_crash_of_a_process_that_served_other_files_must_recur(tmp_path):
    provider, path, feeds = (
        parse_runtime(needed("opencv"))[0],
        written(tmp_path, RIGHT),
        {"x": np.ones(3, "f")},
    )
    with runtime_for().open(path, provider, 60) as session:
        session.run(feeds)
    with runtime_for().open(path, provider, 60) as session:
        os.kill(worker_of(provider.other).pid, signal.SIGKILL)
        assert session.run(feeds)[0].tolist() == [2, 2, 2]
        os.kill(worker_of(provider.other).pid, signal.SIGKILL)
        with pytest.raises(FaultError, match="SIGKILL"):
            session.run(feeds)


def test_openvino_is_told_to_send_no_telemetry():
    needed("openvino")
    adapter = OTHER_RUNTIMES["openvino"].adapter
    code = f"""
import os, runpy, sys
seen = []
sys.addaudithook(lambda event, _: event.startswith(("socket.", "urllib.")) and seen.append(event))
runpy.run_path({str(adapter)!r})["version"]()
assert os.environ["OPENVINO_TELEMETRY_OPTOUT"] == "1" and not seen, seen
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("name", ["openvino", "opencv", "web"])
def test_a_misspelt_option_is_refused(name):
    with pytest.raises(UsageError, match=r"(?i)precison"):
        verify(DOUBLE, runtime=f"{needed(name)}:precison=f32")


@pytest.mark.parametrize("name", ["web", "web-webgpu"])
def test_node_and_the_browser_end_with_their_worker(name):
    assert verify(DOUBLE, runtime=needed(name), exporter="torchscript", examples=0).ok
    worker = worker_of(OTHER_RUNTIMES["web"])
    started = psutil.Process(worker.pid).children(recursive=True)
    worker.stop()
    deadline = time.monotonic() + 20

    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    while any(map(is_alive, started)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert started
    assert not any(map(is_alive, started))


def test_a_known_fault_holds_for_its_runtime_alone(tmp_path):
    entry = 'case = "float64_mlp"\ncode = "value"\nruntime = "OpenCV"\nopencv = ">=5"\nreason = "r"'
    (file := tmp_path / "known.toml").write_text(f"[[fault]]\n{entry}")
    both = [needed("opencv"), needed(OPENVINO)]
    report = verify(
        ZOO["float64_mlp"], runtime=both, known_faults=file, checks=["outputs"], diagnose=False
    )
    assert [(r.runtime, r.status) for r in report.results] == [
        ("opencv", "known"),
        ("openvino", "failed"),
    ]


def test_a_hunt_confirms_a_runtimes_fault_with_a_script(tmp_path):
    pytest.importorskip("expecttest")
    flags = ["--runtime", needed("opencv"), "--exporter", "dynamo", "--source", "operators"]
    assert (
        main(["hunt", *flags, "--only", "tanh", "--seconds", "15", "--out", str(tmp_path / "h")])
        == 0
    )
    entries = [json.loads(file.read_text()) for file in tmp_path.glob("h/faults/*/entry.json")]
    assert {entry["cause"]["subject"] for entry in entries} == {"opencv"}


def test_a_kit_runs_on_each(runtime, tmp_path):
    assert main(["kit", "models_zoo:float32_mlp", str(tmp_path / "kit"), "--examples", "4"]) == 0
    command = [sys.executable, "-I", tmp_path / "kit" / "check.py", "--runtime", runtime]
    assert subprocess.run(command, check=False).returncode == 0
    assert Report.load(tmp_path / "kit" / "report.json").ok
