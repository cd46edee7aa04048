"""What someone else made is data: a model's folder, a .pt2 file, a repro bundle.

Code that runs does nothing but create the empty file `marker`.
"""

import io
import json
import zipfile
from pathlib import Path

import pytest
import torch

from harness import Case, verify
from tests.support import module


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


def touching(marker):
    return f"import pathlib\npathlib.Path({str(marker)!r}).touch()\n"


class Touches:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def test_a_model_folder_is_not_imported(save_bert, command, marker):
    """`verify downloaded`, a model's folder with an `__init__.py`."""
    save_bert("downloaded")
    Path("downloaded/__init__.py").write_text(touching(marker))
    command("verify", "downloaded", "--examples=0")
    assert not marker.exists()


def test_a_model_folder_names_no_module_to_import(save_bert, command, marker, monkeypatch):
    """`verify hf:.` in a model's folder whose pyproject.toml names a pass."""
    save_bert("downloaded")
    monkeypatch.chdir("downloaded")
    Path("its_own.py").write_text(touching(marker) + "def keep(model):\n    return model\n")
    Path("pyproject.toml").write_text('[tool.onnx-parity]\ngraph_pass = "its_own:keep"\n')
    command("verify", "hf:.", "--examples=0")
    assert not marker.exists()


def test_a_pt2_file_runs_no_pickle(command, marker):
    """`verify model.pt2`, whose example inputs are a pickle with a call."""
    x = torch.randn(2, 4)
    torch.export.save(torch.export.export(torch.nn.Linear(4, 4).eval(), (x,)), "plain.pt2")
    torch.save(((x, Touches(marker)), {}), inputs := io.BytesIO())
    with zipfile.ZipFile("plain.pt2") as plain, zipfile.ZipFile("model.pt2", "w") as changed:
        assert any("sample_inputs" in name for name in plain.namelist())
        for name in plain.namelist():
            is_inputs = "sample_inputs" in name
            changed.writestr(name, inputs.getvalue() if is_inputs else plain.read(name))
    command("verify", "model.pt2", "--examples=0")
    assert not marker.exists()


@pytest.fixture
def bundle_with(tmp_path):
    """A real bundle, with these session options put into its bundle.json."""

    def make(session_options):
        def wrong(model, args, kwargs, path):
            torch.onnx.export(torch.nn.Sequential(model, torch.nn.Tanh()).eval(), args, path)

        case = Case(torch.nn.Linear(4, 4).eval(), (torch.randn(2, 4),))
        verify(case, exporter=wrong, examples=0, bundles=tmp_path / "bundles")
        (file,) = tmp_path.glob("bundles/*/bundle.json")
        about = json.loads(file.read_text())
        about["job"]["session_options"] = session_options
        file.write_text(json.dumps(about))
        return file.parent

    return make


def test_replay_overwrites_no_file_outside_the_bundle(bundle_with, command, tmp_path):
    """`replay` a bundle whose session options name a file for statistics."""
    (notes := tmp_path / "notes.txt").write_text("mine")
    command("replay", bundle_with({"session.collect_node_memory_stats_to_file": str(notes)}))
    assert notes.read_bytes() == b"mine"


def test_replay_leaves_no_file_outside_the_bundle(bundle_with, command, tmp_path):
    """`replay` a bundle that turns profiling on."""
    bundle = bundle_with({"enable_profiling": True})
    before = {*tmp_path.iterdir()}
    command("replay", bundle)
    assert {*tmp_path.iterdir()} == before


def edited(program, edit):
    """`model.pt2`, after `edit` has changed the JSON of its graph."""
    torch.export.save(program, "plain.pt2")
    with zipfile.ZipFile("plain.pt2") as plain, zipfile.ZipFile("model.pt2", "w") as changed:
        for name in plain.namelist():
            content = plain.read(name)
            if name.endswith("models/model.json"):
                edit(graph := json.loads(content))
                content = json.dumps(graph)
            changed.writestr(name, content)
    return "model.pt2"


def with_a_branch_and_an_axis():
    def forward(self, x, extra):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.linear(x),))
        return {"y": y[1:] + extra["bias"]}

    args, rows = (torch.randn(3, 4), {"bias": torch.randn(4)}), torch.export.Dim("rows", min=3)
    model = module(forward, linear=torch.nn.Linear(4, 4))
    return torch.export.export(model, args, dynamic_shapes=({0: rows}, {"bias": None}))


def first_size(graph):
    return graph["graph_module"]["graph"]["tensor_values"]["x"]["sizes"][0]["as_expr"]


@pytest.mark.parametrize(
    "plant",
    [
        lambda graph, code: graph.update(guards_code=[code]),
        lambda graph, code: first_size(graph).update(expr_str=code),
        lambda graph, code: first_size(graph).update(expr_str=f"Max(1, {code!r})"),
        lambda graph, code: graph["graph_module"]["graph"]["nodes"][0].update(target="torch.load"),
    ],
    ids=["guard", "size", "size in a string", "operator"],
)
def test_a_pt2_file_runs_none_of_its_text(plant, command, marker, capsys):
    code = f"open({str(marker)!r}, 'w')"
    file = edited(with_a_branch_and_an_axis(), lambda graph: plant(graph, code))
    assert command("verify", file, "--examples=0") == 2
    assert "--trust-remote-code" in capsys.readouterr().err
    assert not marker.exists()


def test_an_honest_pt2_file_needs_no_trust(command):
    file = edited(with_a_branch_and_an_axis(), lambda graph: None)
    assert command("verify", file, "--examples=0") == 0


def test_an_old_checkpoint_runs_no_pickle(cases, command, marker, capsys):
    assert command("export", cases, "bare.onnx", "--mode=fake") == 0
    torch.save({"0.weight": Touches(marker)}, "old.bin", _use_new_zipfile_serialization=False)
    assert command("attach", "bare.onnx", "old.bin", "full.onnx") == 2
    assert "it holds a pickled" in capsys.readouterr().err
    assert not marker.exists()


def test_a_pt2_file_that_needs_an_import_says_which(command, capsys):
    def rename(graph):
        signature = graph["graph_module"]["module_call_graph"][0]["signature"]
        signature["out_spec"] = signature["out_spec"].replace("builtins.dict", "their.Output")

    assert command("verify", edited(with_a_branch_and_an_axis(), rename)) == 2
    assert "returns a their.Output" in capsys.readouterr().err
