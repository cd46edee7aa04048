"""A kit judges a file with numpy, onnx and a runtime alone."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from onnx.numpy_helper import to_array

from harness import Case, Report, UsageError, export, kit
from harness.cli import main
from tests.runtime.test_providers import wrong_mlp
from tests.support import ZOO, converted, impostor, module, read, running_total, write

MLP = ZOO["float32_mlp"]
QUICK = {"providers": ["cpu"], "diagnose": False, "examples": 6}
# It fails on any import of torch or the harness.
BARE = (
    "import runpy, sys; sys.modules['torch'] = sys.modules['harness'] = None; sys.argv.pop(0);"
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


def run(folder, *flags):
    command = [sys.executable, "-I", "-c", BARE, folder / "check.py", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


@pytest.fixture(scope="module")
def right(tmp_path_factory):
    folder = tmp_path_factory.mktemp("right") / "kit"
    assert kit(MLP, folder, **QUICK).ok
    return folder


def test_it_passes_the_right_file_and_fails_a_wrong_one(right, tmp_path):
    assert run(right, "--report", old := tmp_path / "old.json")[0] == 0
    code, said = run(right, "--onnx", wrong_mlp(tmp_path), "--report", new := tmp_path / "new.json")
    assert code == 1
    assert "differs in" in said
    assert (Report.load(old).ok, Report.load(new).ok) == (True, False)
    assert main(["diff", str(old), str(new)]) == 1
    assert main(["html", str(new), "-o", str(tmp_path / "new.html")]) == 0


def test_its_only_folders_are_data_sets_with_no_gap(right):
    folders = {path.name for path in right.iterdir() if path.is_dir()}
    assert folders == {f"test_data_set_{number}" for number in range(len(folders))}
    assert len(folders) > 3
    first = onnx.load_tensor(right / "test_data_set_0" / "input_0.pb")
    assert first.name == onnx.load(right / "model.onnx").graph.input[0].name


@pytest.mark.parametrize("name", ["output_0.npy", "OUTPUT_0.BIN", "{}.raw"])
def test_it_judges_what_another_program_saved(right, tmp_path, name):
    def save(home, scale=1):
        tensor = onnx.load_tensor(home / "output_0.pb")
        (folder := tmp_path / home.name).mkdir(exist_ok=True)
        array, path = to_array(tensor) * np.float32(scale), folder / name.format(tensor.name)
        np.save(path, array) if name.endswith("npy") else array.tofile(path)
        return path

    last = [save(home) for home in right.glob("test_data_set_*")][-1]
    assert run(right, "--outputs", tmp_path)[0] == 0
    save(right / "test_data_set_0", 1.001)
    assert run(right, "--outputs", tmp_path)[0] == 1
    last.unlink()
    code, said = run(right, "--outputs", tmp_path)
    assert code == 2
    assert f"{last.parent} has no output_0" in said


@pytest.mark.parametrize(
    "flags",
    [("--provider", "npu"), ("--provider", "azure"), ("--runtime", "tvm"), ("--report", __file__)],
)
def test_what_did_not_run_does_not_pass(right, flags):
    assert run(right, *flags)[0] == 2


def test_it_holds_the_input_that_shows_a_hidden_fault(tmp_path):
    case = Case(module(lambda self, x: x.clamp(max=6)), torch.rand(4))
    file = impostor(case, lambda self, x: x + 0, tmp_path)
    assert not kit(case, tmp_path / "kit", onnx=file, diagnose=False).ok
    code, said = run(tmp_path / "kit")
    assert code == 1
    assert "test_data_set_0 (generated" in said


def test_an_error_that_no_output_shows_goes_along(tmp_path):
    model = module(lambda self, x: (self.calls.add_(1), x * 2)[1], {"calls": torch.zeros(1)})
    assert not kit(Case(model, torch.rand(4)), tmp_path / "kit", **QUICK).ok
    code, said = run(tmp_path / "kit")
    assert code == 1
    assert "state: " in said


def test_each_call_of_a_lifted_file_is_a_data_set(tmp_path):
    assert kit(Case(running_total(), torch.rand(4)), tmp_path / "kit", lift="state", **QUICK).ok
    about = json.loads((tmp_path / "kit" / "kit.json").read_text())
    assert about["data_sets"][1]["label"].endswith("call 2")
    assert run(tmp_path / "kit")[0] == 0


@pytest.mark.parametrize("precision", ["half", "int8"])
def test_a_rounded_file_is_held_to_its_rounding(precision, tmp_path):
    file = converted(export(MLP, tmp_path / "m.onnx", "torchscript").path, precision)
    assert kit(MLP, tmp_path / "kit", onnx=file, **QUICK).ok
    assert run(tmp_path / "kit")[0] == 0
    model = onnx.load(file)
    write(model.graph, "3.bias", read(model.graph, "3.bias") * 2)
    onnx.save(model, file)
    assert run(tmp_path / "kit", "--onnx", file)[0] == 1


def test_a_file_of_another_precision_is_not_held_to_this_ones_tolerance(right, tmp_path):
    half = converted(export(MLP, tmp_path / "m.onnx", "torchscript").path, "half")
    code, said = run(right, "--onnx", half)
    assert code == 2
    assert "another precision" in said


def test_no_folder_is_written_over_and_a_refusal_leaves_nothing(tmp_path):
    (mine := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="new or an empty"):
        kit(MLP, tmp_path)
    with pytest.raises(UsageError, match="random"):
        kit(
            Case(module(lambda self, x: x + torch.rand_like(x)), torch.rand(4)),
            tmp_path / "kit",
            **QUICK,
        )
    assert [*tmp_path.iterdir()] == [mine]
