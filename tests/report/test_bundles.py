"""A bundle shows its fault with numpy and onnxruntime alone, and says when it is mended."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from harness import Case, export, verify
from harness.cli import main
from models_zoo import faults
from tests.support import check, impostor, module, planted, upstream, written

FAULTS = {case.name: case for case in faults.CASES}
STORED = Path(__file__).parent.with_name("stored")


def bundle_of(name, folder, **options):
    options = faults.OPTIONS[name] | {"providers": ["cpu"], "bundles": folder} | options
    return Path(verify(FAULTS[name], **options).findings[0].diagnosis.bundle)


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    """Runs a bundle's own script where importing torch, onnx or the harness fails."""
    shadows = tmp_path_factory.mktemp("shadows")
    for name in ("torch", "onnx", "harness", "ml_dtypes"):
        (shadows / f"{name}.py").write_text("raise ImportError")

    def run(folder):
        env = os.environ | {"PYTHONPATH": str(shadows)}
        command = [sys.executable, str(folder / "repro.py")]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    return run


@pytest.mark.parametrize(
    ("name", "text", "mended_by"),
    [
        ("row_alias_update_ts", "differs in", {"exporter": "dynamo"}),
        ("cumsum_int32_ts", "is int32", {"exporter": "dynamo"}),
        ("attention_length_baked_ts", "onnxruntime fails", {"exporter": "dynamo"}),
        ("buffer_stream_cache_ts", "differs in", {"exporter": "torchscript", "lift": "state"}),
        ("buffer_running_total", "is not returned", {"lift": "state"}),
        ("input_write_lost", "is not returned", {"lift": "state"}),
    ],
)
def test_the_fault_is_there_until_the_file_is_mended(tmp_path, script, name, text, mended_by):
    folder = bundle_of(name, tmp_path, diagnose=False)
    done = script(folder)
    assert (done.returncode, done.stderr) == (1, "")
    assert text in done.stdout
    assert main(["replay", str(folder)]) == 1

    mended = export(FAULTS[name], tmp_path / "mended.onnx", **mended_by).path
    assert main(["replay", str(folder), "--onnx", str(mended)]) == 0
    shutil.copyfile(mended, folder / "model.onnx")
    assert script(folder).returncode == 0


def test_what_a_bundle_holds(tmp_path, script):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Sigmoid())
    case = Case(model, torch.randn(2, 4), name='../a "b"\n```\n# c')

    def plant(graph):
        graph.node[1].op_type = "Relu"

    path = planted(case, tmp_path, plant, exporter="torchscript")
    finding = check(case, onnx=path, bundles=tmp_path / "out").findings[0]
    Path(finding.diagnosis.bundle, "notes.txt").write_text("mine")
    assert check(case, onnx=path, bundles=tmp_path / "out").findings[0] == finding
    (folder,) = (tmp_path / "out").glob("[!.]*")
    assert f"onnx-parity replay {folder}" in finding.message
    names = {"bundle.json", "data.npz", "issue.md", "model.onnx", "node", "repro.py", "notes.txt"}
    assert {path.name for path in folder.iterdir()} == names
    assert (folder / "model.onnx").read_bytes() == path.read_bytes()
    assert json.loads((folder / "bundle.json").read_text())["environment"]["onnxruntime"]
    assert len(dict(np.load(folder / "data.npz", allow_pickle=False))) == 3

    assert [node.op_type for node in onnx.load(folder / "node/model.onnx").graph.node] == ["Relu"]
    assert script(folder / "node").returncode == 1
    text = (folder / "issue.md").read_text()
    assert f"````text\n{case.name}" in text
    assert case.name not in (folder / "repro.py").read_text()


@pytest.mark.parametrize("is_external", [False, True])
def test_large_weights_are_written_once_unless_onnx_would_refuse_that(tmp_path, is_external):
    linear = nn.Linear(600, 600)
    case = Case(module(lambda self, x: (self.f(x), x), f=linear), torch.randn(1, 600))
    wrong = module(lambda self, x: (self.f(x) * 2, x * 2), f=linear)
    path = impostor(case, wrong, tmp_path, export_options={"external_data": is_external})
    report = check(case, onnx=path, bundles=tmp_path / "out", diagnose=False)
    large = [file for file in (tmp_path / "out").rglob("*") if file.stat().st_size > 10**6]
    assert len(large) == len(report.findings) == 2
    assert large[0].samefile(large[1]) != is_external
    assert onnx.load(large[0].with_name("model.onnx")).graph.node
    assert [main(["replay", str(file.parent)]) for file in large] == [1, 1]


def test_a_crash_is_replayed_as_a_fault(tmp_path, capsys):
    model = module(lambda self, a, b: a + b * 0)
    path = written(tmp_path, "g (int32[1] a, int32[1] b) => (int32[1] y) { y = Div(a, b) }")
    inputs = torch.tensor([-(2**31)]).int(), torch.tensor([-1]).int()
    findings = check(Case(model, inputs), onnx=path, bundles=tmp_path, diagnose=False).findings
    upstream([finding for finding in findings if finding.code == "crash"])
    assert main(["replay", findings[0].diagnosis.bundle]) == 1
    assert "crashed" in capsys.readouterr().out


@pytest.mark.nightly
def test_a_failed_export_is_replayed_from_its_case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    source = (
        "import torch, harness\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x): return {}\n"
        "case = harness.Case(Net(), torch.randn(4))\n"
    )
    Path("broken.py").write_text(source.format("torch.fft.rfft(x).abs()"))
    Path("mended.py").write_text(source.format("x.abs()"))
    assert main(["verify", "broken.py", "--exporter", "torchscript", "--diagnose", "0"]) == 1
    (folder,) = map(str, Path("parity-out").glob("[!.]*"))
    assert main(["replay", folder]) == 1
    assert main(["replay", folder, "--case", "broken.py"]) == 1
    assert main(["replay", folder, "--case", "mended.py"]) == 0


def test_a_case_that_was_edited_is_compared_with_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    source = (
        "import torch, harness\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x): return {}\n"
        "case = harness.Case(Net(), torch.randn(4), dynamic_shapes=({{0: 'n'}},))\n"
    )
    Path("first.py").write_text(source.format("x + 1 if len(x) > 20 else x * 2"))
    Path("flipped.py").write_text(source.format("x + 1 if len(x) <= 20 else x * 2"))
    Path("straight.py").write_text(source.format("x * 3"))
    assert main(["verify", "first.py", "--exporter", "torchscript", "--diagnose", "0"]) == 1
    (folder,) = map(str, Path("parity-out").glob("[!.]*"))
    verdicts = [
        main(["replay", folder, "--case", f"{n}.py"]) for n in ("first", "flipped", "straight")
    ]
    assert verdicts == [1, 1, 0]


def test_a_stored_bundle_of_format_1_still_replays():
    assert main(["replay", str(STORED / "bundle-1")]) == 1


@pytest.mark.parametrize(
    ("damage", "text"),
    [
        (lambda folder: (folder / "bundle.json").unlink(), "not a reproducer"),
        (lambda folder: (folder / "bundle.json").write_text("{"), "is damaged"),
        (lambda folder: (folder / "bundle.json").write_text('{"format": 3}'), "Upgrade"),
        (lambda folder: (folder / "model.onnx").unlink(), "is missing"),
        (lambda folder: (folder / "data.npz").unlink(), "data.npz is missing"),
        (lambda folder: (folder / "data.npz").write_text("?"), "Cannot replay"),
    ],
)
def test_a_damaged_bundle_is_misuse_and_never_a_verdict(tmp_path, capsys, damage, text):
    folder = shutil.copytree(STORED / "bundle-1", tmp_path / "bundle")
    damage(folder)
    assert main(["replay", str(folder)]) == 2
    assert text in capsys.readouterr().err


def test_replay_does_not_run_the_bundles_own_code(tmp_path):
    folder = shutil.copytree(STORED / "bundle-1", tmp_path / "bundle")
    for name in ("repro.py", "numpy.py"):
        (folder / name).write_text("raise SystemExit(0)")
    assert main(["replay", str(folder)]) == 1


def test_two_models_with_one_name_keep_a_bundle_each(tmp_path):
    def bundle_of(width):
        case = Case(torch.nn.Sequential(torch.nn.Linear(4, width)), torch.randn(2, 4))
        wrong = impostor(case, torch.nn.Sequential(torch.nn.Linear(4, width)), tmp_path)
        report = check(case, onnx=wrong, checks=["outputs"], diagnose=False, bundles=tmp_path)
        return report.findings[0].diagnosis.bundle

    assert bundle_of(3) == bundle_of(3) != bundle_of(5)
