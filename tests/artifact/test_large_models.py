"""External data, streaming, zero-copy attaching, safe writes, and checking with no weights."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from harness import Case, UsageError, attach_weights, export
from harness.core.staging import staged
from tests.support import ZOO, check, codes, errors, module, planted, rename, result, running_total

X = torch.randn(2, 64)


def build():
    return nn.Sequential(nn.Linear(64, 4200), nn.Tanh(), nn.Linear(4200, 100))


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return export(Case(build, X), tmp_path_factory.mktemp("bare") / "m.onnx", mode="fake")


@pytest.fixture
def model(tmp_path):
    model = build()
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    return model


def locations(path):
    graph = onnx.load(path, load_external_data=False).graph
    return [e.value for t in graph.initializer for e in t.external_data if e.key == "location"]


@pytest.mark.parametrize(
    ("options", "tensors", "files"),
    [
        ({}, 0, 0),
        ({"external_data": True}, 4, 1),
        ({"external_data": "per-tensor", "size_threshold": 0}, 4, 4),
        ({"external_data": "per-tensor", "size_threshold": 400}, 3, 3),
        ({"external_data": "one-file", "size_threshold": 1_500_000}, 1, 1),
    ],
)
def test_layouts(bare, model, tmp_path, options, tensors, files):
    path = attach_weights(bare, model, tmp_path / "out" / "m.onnx", **options).path
    assert (len(locations(path)), len(set(locations(path)))) == (tensors, files)
    assert {file.name for file in path.parent.iterdir()} == {"m.onnx", *locations(path)}
    assert check(Case(model, X), onnx=path).ok


@pytest.mark.parametrize(
    ("put_back", "match"),
    [
        (lambda data, _: data.write_bytes(bytes(100)), "is cut short"),
        (Path.symlink_to, "leads out of its folder"),
        (Path.hardlink_to, "is a hard link"),
    ],
)
def test_external_data_that_cannot_be_read(bare, model, tmp_path, put_back, match):
    path = attach_weights(bare, model, tmp_path / "out" / "m.onnx", external_data=True).path
    data = path.with_name("m.onnx.data")
    put_back(data, data.rename(tmp_path / "elsewhere"))
    with pytest.raises(UsageError, match=rf"m\.onnx\.data, which {match}"):
        check(Case(model, X), onnx=path)


def test_zero_copy(bare, model, tmp_path):
    model[2].bias.data.normal_()
    checkpoint = [tmp_path / "w.safetensors", {"2.bias": model[2].bias}]
    artifact = attach_weights(bare, checkpoint, tmp_path / "m.onnx", zero_copy=True)
    assert locations(artifact.path) == ["w.safetensors"] * 3
    assert artifact.path.stat().st_size < 20_000
    assert "3 weights stay in w.safetensors" in " ".join(artifact.notes)
    assert check(Case(model, X), onnx=artifact, strict=True).ok


def test_zero_copy_refuses_what_a_runtime_would(bare, model, tmp_path):
    def refused(checkpoint, match):
        with pytest.raises(UsageError, match=match):
            attach_weights(bare, checkpoint, home / "m.onnx", zero_copy=True)

    file, home = tmp_path / "w.safetensors", tmp_path / "home"
    refused(file, "outside the folder")
    (home / "soft").symlink_to(file)
    refused(home / "soft", "is a link to")
    (home / "hard").hardlink_to(file)
    refused(home / "hard", "hard link")
    refused(model, "needs a safetensors checkpoint")
    save_file(model.bfloat16().state_dict(), home / "narrow")
    refused(home / "narrow", "cannot convert")


ATTACH = """
import sys
from harness import attach_weights

def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024

imports = peak()
for checkpoint in sys.argv[2:]:
    attach_weights(sys.argv[1], checkpoint, checkpoint + ".onnx")
print(peak() - imports)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.nightly
def test_attaching_never_holds_a_large_tensor_and_shows_progress(tmp_path):
    def build():
        return nn.Linear(8192, 9000)  # 295 MB

    bare = export(Case(build, torch.randn(1, 8192)), tmp_path / "bare.onnx", mode="fake")
    state = {name: t.bfloat16().float() for name, t in build().state_dict().items()}
    torch.save(state, tmp_path / "a")
    save_file({name: tensor.bfloat16() for name, tensor in state.items()}, tmp_path / "b")
    command = [sys.executable, "-c", ATTACH, bare.path, tmp_path / "a", tmp_path / "b"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert int(done.stdout) < 200
    assert "writing a.onnx: 100%" in done.stderr
    for name in ("a.onnx", "b.onnx"):
        stored = {t.name: t.raw_data for t in onnx.load(tmp_path / name).graph.initializer}
        assert stored["weight"] == state["weight"].numpy().tobytes()
    for file in tmp_path.iterdir():
        file.unlink()


@pytest.mark.parametrize("external_data", [False, True])
def test_a_full_disk_leaves_the_earlier_output_whole(bare, model, tmp_path, external_data):
    def contents():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    attach_weights(bare, model, tmp_path / "m.onnx", external_data=external_data)
    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, limits[1]))
    try:
        with pytest.raises(UsageError, match=r"Cannot write .*m\.onnx"):
            attach_weights(bare, build(), tmp_path / "m.onnx", external_data=external_data)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents() == before


@pytest.mark.parametrize("moves", range(5))
def test_an_interrupt_between_the_moves_of_several_files(tmp_path, monkeypatch, moves):
    def replace(self, target):
        done.append(original(self, target))
        if len(done) == moves + 1:
            raise KeyboardInterrupt

    def write():
        with staged(tmp_path / "m") as draft:
            for name in ("m", "m.data", "m.more"):
                draft.with_name(name).write_text("new")

    for name in ("m", "m.data"):
        (tmp_path / name).write_text(name)
    done, original = [], Path.replace
    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(KeyboardInterrupt):
        write()
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"m": "m", "m.data": "m.data"}


def test_a_model_of_terabytes_is_checked_without_weights():
    def build():
        model = nn.Sequential(nn.Embedding(10**7, 10**5), nn.Linear(10**5, 10**7, bias=False))
        model[1].weight = model[0].weight
        return model

    report = check(Case(build, torch.tensor([[1, 2]])), weights=False)
    assert report.findings == []
    assert {r.check for r in report.results if r.status == "passed"} == {"export", "names", "ties"}
    assert result(report, "outputs").reason == "weights=False: the file was not run"
    assert result(report, "ties").weights[0].bytes == 4 * 10**12


def test_faults_that_show_without_weights(tmp_path):
    def found(case, plant):
        path = planted(case, tmp_path, plant, mode="fake")
        return errors(check(case, onnx=path, weights=False))

    def lift_twice(graph):
        (table,) = (value for value in graph.input if value.name.endswith("weight"))
        graph.input.append(table)
        graph.input[-1].name = ({"embed.weight", "head.weight"} - {table.name}).pop()

    two = Case(lambda: module(lambda self, x: (self.a(x), -x), a=nn.Linear(64, 2)), X)
    assert found(two, lambda graph: rename(graph, {"a.bias": "b"})) == [("name", "b")]
    assert found(two, lambda graph: graph.output.pop()) == [("missing-output", "output.1")]
    assert found(ZOO["tied_lm"], lift_twice) == [("tie", "embed.weight")]
    assert codes(check(Case(running_total, torch.randn(4)), weights=False)) == {"state"}


def test_a_tie_that_the_file_records_and_the_model_lacks(bare, tmp_path):
    file = onnx.load(bare.path)
    (entry,) = (entry for entry in file.metadata_props if entry.key == "onnx_parity")
    record = json.loads(entry.value)
    record["pending"]["0.bias"].append("2.bias")
    entry.value = json.dumps(record)
    onnx.save(file, tmp_path / "m.onnx")
    report = check(Case(build, X), onnx=tmp_path / "m.onnx", weights=False)
    assert errors(report) == [("tie", "0.bias")]


def test_a_finished_file_is_not_judged_without_weights(bare, model, tmp_path):
    with pytest.raises(UsageError, match="waits for its weights"):
        check(Case(build, X), onnx=attach_weights(bare, model, tmp_path / "m.onnx"), weights=False)
