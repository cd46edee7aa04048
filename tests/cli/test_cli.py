"""`onnx-parity verify`: targets, exit codes and the JSON report."""

import json
import os
import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from harness import Result, export
from harness.cli import main
from tests.support import ZOO

SOURCE = """
import torch
from harness import Case

first = Case(torch.nn.Linear(2, 2), torch.randn(3, 2), name="small")
second = Case(torch.nn.Linear(4, 2), torch.randn(3, 4), name="large")
model = torch.nn.ReLU()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("my_cases.py").write_text(SOURCE)
    yield
    sys.modules.pop("my_cases", None)


@pytest.mark.parametrize(
    ("target", "names"),
    [
        ("my_cases.py", {"small", "large"}),
        ("my_cases:first", {"small"}),
        ("my_cases.py:large", {"large"}),
    ],
)
def test_targets(target, names):
    assert main(["verify", target, "--exporter", "torchscript", "--json", "report.json"]) == 0
    report = json.loads(Path("report.json").read_text())
    assert report["format"] == 2
    assert report["environment"]["torch"].startswith(torch.__version__.partition("+")[0])
    assert {Result.from_dict(result).case for result in report["results"]} == names


def test_a_pt2_target_and_a_wrong_file(capsys):
    case = ZOO["float32_mlp"]
    torch.export.save(torch.export.export(case.model(), case.args), "model.pt2")
    assert main(["verify", "model.pt2", "--onnx", str(export(case, "right.onnx").path)]) == 0
    assert (
        main(["verify", "model.pt2", "--onnx", str(export(ZOO["float64_mlp"], "w.onnx").path)]) == 1
    )
    assert "model [file, real, cpu]: run-error" in capsys.readouterr().out


def test_a_case_on_which_nothing_ran_is_no_pass():
    assert main(["verify", "my_cases.py", "--exporter", "torchscript", "--mode", "fake"]) == 1


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["absent.py"], "no such file"),
        (["absent"], "No module named 'absent'"),
        (["my_cases:smal"], "Did you mean 'small'"),
        (["my_cases:model"], "not a Case"),
        (["json"], "has no cases"),
        (["model.onnx"], "no such file"),
        (["my_cases", "--onnx", "m.onnx"], "needs one case"),
        (["my_cases", "--exporter", "jit"], "Unknown exporter"),
        (["my_cases", "--json", "."], "it is a folder"),
    ],
)
def test_misuse_exits_with_2(capsys, arguments, text):
    assert main(["verify", *arguments]) == 2
    assert text in capsys.readouterr().err


def test_the_installed_command_prints_the_failure_that_the_readme_shows(tmp_path):
    root = Path(__file__).parents[2]
    shown = re.search(r"```\n(embedder.*?)\n```", (root / "README.md").read_text(), re.DOTALL)[1]
    (tmp_path / "export.py").write_text((root / "examples" / "export.py").read_text())
    command = [Path(sys.executable).with_name("onnx-parity"), "run", "export.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert re.match(".*".join(map(re.escape, shown.split("..."))), done.stdout, re.DOTALL)


TIED = """
import torch
from harness import Case

def build():
    model = torch.nn.Sequential(torch.nn.Embedding(30, 4), torch.nn.Linear(4, 30))
    model[1].weight = model[0].weight
    return model

tied = Case(build, torch.tensor([[1, 2]]))
parts = {"encoder": tied, "decoder": tied}
torch.manual_seed(0)
torch.save({"model": build().state_dict()}, "tied.pt")
"""


@pytest.fixture
def tied():
    Path("tied_cases.py").write_text(TIED)
    yield "tied_cases.py"
    sys.modules.pop("tied_cases", None)


def test_export_attach_and_repair(tied, capsys):
    assert main(["export", tied, "bare.onnx", "--mode", "fake"]) == 0
    assert main(["verify", tied, "--onnx", "bare.onnx", "--no-weights"]) == 0
    assert main(["attach", "bare.onnx", "tied.pt", "m.onnx", "--external-data", "per-tensor"]) == 0
    assert "without 'model.'" in capsys.readouterr().out
    assert main(["verify", tied, "--onnx", "m.onnx", "--examples", "0"]) == 1
    assert main(["repair", tied, "m.onnx", "r.onnx", "--examples", "0", "--json", "r.json"]) == 0
    assert "re-tied 1 of" in capsys.readouterr().out
    assert json.loads(Path("r.json").read_text())["format"] == 2
    assert main(["verify", tied, "--onnx", "r.onnx", "--examples", "0", "--strict"]) == 0

    assert main(["repair", "my_cases:small", "m.onnx", "no.onnx", "--examples", "0"]) == 1
    assert not Path("no.onnx").exists()
    assert main(["attach", "m.onnx", "tied.pt", "no.onnx"]) == 2
    assert main(["attach", "bare.onnx", "tied.pt", "forgotten.pt"]) == 2
    assert main(["export", "my_cases", "no.onnx"]) == 2


def test_a_model_in_parts(tied, capsys):
    assert main(["export", f"{tied}:parts", "out", "--exporter", "torchscript"]) == 0
    assert main(["verify", f"{tied}:parts", "--onnx", "out", "--examples", "0"]) == 1
    assert "2 of the weights are in more than one part" in capsys.readouterr().out


def test_an_export_that_fails_exits_with_1(capsys):
    assert main(["export", "models_zoo:complex_output", "m.onnx", "--exporter", "torchscript"]) == 1
    assert "the export failed" in capsys.readouterr().err


def test_settings_name_the_cases_and_a_flag_wins(capsys):
    settings = (
        '[tool.onnx-parity]\ncases = ["my_cases:small"]\nexporter = "dynamo_export"\nexamples = 0'
    )
    Path("pyproject.toml").write_text(settings)
    assert main(["verify", "--exporter", "TorchScript"]) == 0
    output = capsys.readouterr().out
    assert "no generated inputs" in output
    assert "\x1b" not in output


def test_a_graph_pass_by_name():
    Path("my_pass.py").write_text(
        "def zero(model): model.graph.initializer[0].raw_data = bytes(16)"
    )
    flags = ["--exporter", "torchscript", "--examples", "0", "--diagnose", "0"]
    assert main(["verify", "my_cases:small", "--pass", "my_pass.py:zero", *flags]) == 1
    assert main(["verify", "my_cases:small", "--pass", "my_pass.py:zeros", *flags]) == 2


def test_a_misspelt_flag_gets_the_nearest(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["verify", "my_cases", "--exmples", "0"])
    assert "Did you mean '--examples'" in capsys.readouterr().err


def test_help_has_examples_and_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "harness.cli", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "onnx-parity verify hf:" in done.stdout
    assert not {"torch", "numpy", "onnx"} & set(done.stderr.split())


STUCK = """
import pathlib, time, torch
from harness import Case
from harness.cli.terminal import early_error

class Stuck(torch.nn.Module):
    def forward(self, x):
        while early_error():  # so this is the diagnosis
            if "found so far" in pathlib.Path("stderr").read_text():
                raise KeyboardInterrupt
            time.sleep(0.1)
        return x + float(torch.onnx.is_in_onnx_export())

case = Case(Stuck(), torch.ones(3))
"""


def test_an_error_is_shown_while_its_verdict_waits_and_outlasts_ctrl_c():
    Path("stuck.py").write_text(STUCK)
    flags = "verify stuck.py --exporter torchscript --no-isolate --json report.json"
    with Path("stderr").open("w") as stderr:
        command = [sys.executable, "-m", "harness.cli", *flags.split()]
        assert subprocess.run(command, stderr=stderr, check=False).returncode == 130
    assert "Stuck: found so far: output" in Path("stderr").read_text()
    assert "interrupted; found so far: output" in Path("report.json").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_terminal_gets_progress_and_colour_and_ctrl_c_leaves_no_worker():
    import pty

    Path("slow.py").write_text(
        "import time\nfrom my_cases import *\nthird = Case(lambda: time.sleep(600), name='slow')\n"
        "CASES = [first, third]"
    )
    command = [sys.executable, "-m", "harness.cli", "verify", "slow.py", "--exporter=torchscript"]
    screen, end = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""}
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen(
        command, stdout=end, stderr=end, env=environment, preexec_fn=heed
    ) as process:
        os.close(end)
        shown = b""
        try:
            while b"[2/2] slow: running the model" not in shown:
                shown += os.read(screen, 4096)
            workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        finally:
            process.send_signal(signal.SIGINT)
    os.close(screen)
    assert b"small: \x1b[32mok" in shown
    assert process.returncode == 130
    assert workers
    assert not [worker for worker in workers if Path("/proc", worker).exists()]
