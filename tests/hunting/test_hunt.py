"""`hunt`, `shrink` and `catalogue`, on faults that a pass or an exporter plants."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from harness import Case
from harness.cli import main
from harness.hunting.causes import cause_of, only_lacks_support
from harness.hunting.choosing import Scheduler
from harness.hunting.confirming import confirmed, run_script
from harness.hunting.examining import draft_of
from harness.hunting.judging import first_fault
from harness.hunting.own_models import shrink_case
from harness.hunting.shrinking import shrink
from harness.hunting.store.entry import CatalogueEntry, Cause, write_entry
from harness.hunting.store.likeness import likenesses
from harness.hunting.store.log import About, HuntLog, LogLine, Trail, start
from harness.sources.programs.drawn.drawing import ProgramBuilder
from tests.hunting.support import QUICK, program_of
from tests.support import module, upstream

TOOL = """
import torch
from harness import Case

class Secret(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(6))

    def forward(self, x):
        for number, layer in enumerate(self.layers):
            x = layer(x).sin() if number == 3 else layer(x).tanh()
        return x

secret = Case(Secret().eval(), torch.randn(2, 4))
"""
SPOIL = """
def spoil(model):
    for node in model.graph.node:
        node.op_type = {"Sin": "Cos", "Not": "Identity"}.get(node.op_type, node.op_type)
"""
FLOOR = """
import torch
from harness import Case

class Floor(torch.nn.Module):
    def forward(self, x):
        return x.floor_divide(4)

case = Case(Floor(), torch.tensor([-5, 0, 3]))
"""
HUNT = "hunt --source patterns --only NOT_* --exporter torchscript --pass spoil.py:spoil"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tool.py").write_text(TOOL)
    Path("spoil.py").write_text(SPOIL)
    return tmp_path


def hunt_with(folder, *causes, script=b"raise SystemExit(0)\n"):
    start(folder, About())
    for cause in causes:
        entry = CatalogueEntry(cause, "wrong | <b>", ("sin",), "test", {"torch": "2.0.0+cpu"})
        write_entry(entry, {"repro.py": script}, HuntLog(folder).folder_of(cause))
    return str(folder)


def test_a_killed_hunt_goes_on_and_has_one_entry_for_the_planted_fault(folder, capsys):
    command = [sys.executable, "-m", "harness.cli", *HUNT.split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        log = folder / "hunt" / "log.jsonl"
        while process.poll() is None and not (log.exists() and '"repeat"' in log.read_text()):
            time.sleep(0.2)
        process.kill()
    before = list(HuntLog(folder / "hunt").attempts())
    log.write_text(log.read_text() + '\n{"trail": {"sou')

    assert main([*HUNT.split(), "--seconds", "1", "--jobs", "2"]) == 0
    hunt_log = HuntLog(folder / "hunt")
    after = list(hunt_log.attempts())
    assert after[: len(before)] == before
    assert [attempt.number for attempt in after] == list(range(len(after)))
    assert len(after) > len(before)
    ((home, entry),) = hunt_log.entries().items()
    assert (entry.cause.subject, entry.cause.symptom) == ("spoil", "wrong-result")
    assert len(entry.operators) == 1
    assert entry.cause.operator == "Identity"
    assert "right before it" in (home / "report.md").read_text()
    assert "harness" not in (home / "repro.py").read_text()
    assert "Tensor-likes are not" in (home / "report.md").read_text()

    assert main([*HUNT.split(), "--seed", "2"]) == 2
    assert "whose seed is 0" in capsys.readouterr().err


def test_an_interrupted_hunt_prints_its_totals(folder):
    command = [sys.executable, "-m", "harness.cli", *HUNT.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        log = folder / "hunt" / "log.jsonl"
        while process.poll() is None and not (log.exists() and log.read_text()):
            time.sleep(0.2)
        process.terminate()
        assert "cases in all runs" in process.communicate()[0]
    assert process.returncode == 143


def test_a_pass_that_cannot_be_called_is_misuse_and_no_fault(folder, capsys):
    Path("spoil.py").write_text("def spoil(model, level): pass")
    assert main(HUNT.split()) == 2
    assert "'level'" in capsys.readouterr().err
    assert main(["hunt", "--pass", "spoil.py"]) == 2
    assert "spoil.py:FUNCTION" in capsys.readouterr().err


def test_a_hunt_passes_over_what_a_catalogue_has(folder):
    def outcomes(out, *flags):
        log = folder / out / "log.jsonl"
        while not (log.exists() and re.search('"found"|"repeat"', log.read_text())):
            assert main([*HUNT.split(), "--seconds", "1", "--out", out, *flags]) == 0
        return len(HuntLog(folder / out).entries())

    assert outcomes("first") == 1
    assert outcomes("second", "--known", "first") == 0


def test_shrink_leaves_one_operator_and_none_of_the_weights(folder, capsys):
    flags = "--exporter", "torchscript"
    assert main(["shrink", "tool.py:secret", "bug", *flags]) == 1
    assert "since it passes" in capsys.readouterr().out
    assert not Path("bug").exists()

    assert main(["shrink", "tool.py:secret", "bug", *flags, "--pass", "spoil.py:spoil"]) == 0
    said = capsys.readouterr().out
    assert "cut from 12 operators to 1: sin" in said
    assert "Every tensor in the script is made up." in said
    Path("spoil.py").write_text("def spoil(model): pass")
    assert run_script(Path("bug/repro.py")).sight == "gone"
    assert main(["shrink", "tool.py:secret", "bug"]) == 2


def test_a_fault_that_needs_another_size_keeps_its_axis(folder):
    def freeze(model):
        for node in (node for node in model.graph.node if node.op_type == "ReduceMax"):
            node.op_type = "ReduceMin"

    program = program_of(
        lambda x: x.tanh().amax(0).cos(), torch.ones(1, 3), dynamic_shapes=[{0: "n"}]
    )
    options = QUICK | {"graph_pass": freeze, "examples": None}
    small = shrink(first_fault(program, options, diagnoses=False).fault, options).program
    assert small.operators == ["amax"]
    assert small.trigger["x0"].shape[0] > 1


def test_a_fault_of_the_runtime_is_a_graph_in_text(tmp_path):
    one = torch.ones(1, 1, 1)
    program = program_of(lambda x: (torch.div(one, x.exp()) * x).neg(), torch.randn(2, 3))
    fault = upstream(first_fault(program, QUICK, diagnoses=False).fault)
    small = shrink(fault, QUICK)
    assert small.program.operators == ["div", "mul"]
    assert cause_of(small) == Cause("onnxruntime", "runtime-opt", "wrong-result", "DivMulFusion")
    assert confirmed(draft_of(small, QUICK, "test"), tmp_path / "entry")
    assert "torch" not in (tmp_path / "entry/repro.py").read_text()


def test_what_is_not_supported_is_no_fault():
    program = program_of(torch.special.bessel_j0, torch.randn(3))
    assert only_lacks_support(first_fault(program, QUICK, diagnoses=False).fault)


@pytest.mark.parametrize(
    ("script", "sight"),
    [("x = 1\nassert not x\n", "shows"), ("import nothing\nassert 0\n", "unknown"), ("1\n", "gone"),
     ("import os\nos.abort()\n", "shows")],
)  # fmt: skip
def test_only_a_failure_in_the_last_line_confirms(tmp_path, script, sight):
    (tmp_path / "repro.py").write_text(script)
    assert run_script(tmp_path / "repro.py").sight == sight


def test_time_goes_where_faults_turn_up():
    rich, poor = Trail("a", "rich", "dynamo"), Trail("a", "poor", "dynamo")
    chooser = Scheduler([rich, poor], seed=0)
    chosen = []
    for _ in range(30):
        trail, number = chooser.take()
        outcome = "found" if trail == rich and number % 3 == 0 else "passed"
        chooser.learn(LogLine(trail, number, outcome, seconds=1))
        chosen.append(trail)
    assert chosen.count(rich) > 20
    assert poor in chosen


A, B = (Cause("dynamo", "translate", "wrong-result", name) for name in ("sin", "cos"))


def test_failures_with_the_same_words_and_twin_operators_have_one_cause():
    def marks(operator, headline, symptom="invalid-file"):
        return likenesses(
            CatalogueEntry(Cause("dynamo", "translate", symptom, operator), headline, ("x",), "")
        )

    refusal = "onnx.checker refuses the file: (op_type:{}, node name: {}): Invalid perm {{{}}}"
    permute = marks("permute", refusal.format("Transpose", "a", "0, -1"))
    assert permute & marks("movedim", refusal.format("Transpose", "b", "-2, 1, 0"))
    assert not permute & marks("pad", refusal.format("Pad", "b", "0, -1"))
    short = "onnx.checker refuses the file: (op_type:{}): Attribute {} has incorrect size"
    pool = marks("avg_poolNd", short.format("AveragePool", "strides"))
    assert pool & marks("convNd", short.format("Conv", "dilations"))
    argmax = marks("argmax", "differs", "wrong-result")
    assert argmax & marks("argmin", "differs", "wrong-result")
    assert not argmax & marks("atan2", "differs", "wrong-result")
    narrowed = "output is float64 in PyTorch and float32 in ONNX"
    log2 = marks("log2", narrowed, "wrong-dtype")
    assert log2 & marks("round", narrowed, "wrong-dtype")
    assert not log2 & marks("pow", narrowed.replace("float64", "int64"), "wrong-dtype")
    lost = "output has shape [{}] in PyTorch and [] in ONNX"
    assert marks("copy", lost.format("5, 2"), "wrong-result") & marks(
        "pow", lost.format(1), "wrong-result"
    )


def test_an_operator_that_spoils_whatever_follows_is_one_cause():
    def marks(symptom, *operators):
        cause = Cause("torchscript", "translate", symptom, " ".join(operators))
        return likenesses(CatalogueEntry(cause, symptom, operators, ""))

    first = marks("wrong-result", "repeat_interleave", "flatten")
    assert first & marks("run-error", "repeat_interleave", "unbind")
    assert first & marks("wrong-result", "triu", "repeat_interleave")
    assert not first & marks("wrong-result", "roll", "flatten")


@pytest.mark.parametrize("use", [torch.mul, torch.tril, lambda x, size: x[:size]])
def test_a_size_that_is_rounded_wrongly_is_one_cause_wherever_it_is_used(use):
    with (d := ProgramBuilder("0")).tape:
        x = d.input(5, 5)
        result = use(x, d.computed("-{} // 2", d.size(x, 0)))
    fault = upstream(first_fault(d.tape.program(result), QUICK, False).fault)
    assert cause_of(fault).operator == "floor_divide"


@pytest.mark.parametrize(
    ("function", "exporter"),
    [(lambda x: x.chalf(), "dynamo"), (lambda x: x.cfloat().sum(), "torchscript")],
)
def test_a_dtype_that_an_exporter_lacks_is_no_fault(function, exporter):
    verdict = first_fault(
        program_of(function, torch.ones(2)), QUICK | {"exporter": exporter}, False
    )
    assert only_lacks_support(verdict.fault)


def test_a_graph_shows_the_last_digit_of_a_large_integer(tmp_path):
    program = program_of(lambda x: x.sum(0), torch.tensor([2**55 + 1, 2]))
    fault = upstream(first_fault(program, QUICK, diagnoses=True).fault)
    assert confirmed(draft_of(fault, {}, ""), tmp_path / "entry")
    assert "import torch" not in (tmp_path / "entry/repro.py").read_text()


def test_diff_of_two_hunts(tmp_path, capsys):
    old, new = hunt_with(tmp_path / "old", A), hunt_with(tmp_path / "new", A, B)
    assert main(["diff", old, new]) == 1
    page = capsys.readouterr().out
    assert r"wrong \| \<b\>" in page
    assert "| Entry | Fault |" in page
    assert main(["diff", new, old]) == 0
    assert "Not found again" in capsys.readouterr().out
    assert main(["diff", str(tmp_path), new]) == 2


def test_a_catalogue_has_versions_links_and_expected_failures(folder, capsys):
    hunts = hunt_with(folder / "old", A), hunt_with(folder / "new", A, B)
    Path("data.py").write_text(
        'T = TorchLibOpInfo("sin", ops.aten_sin).xfail(), TorchLibOpInfo("cos", 0)'
    )
    Path("links.toml").write_text(
        f'{A.name} = "https://example.org/7"\n{B.name} = "No report found"'
    )
    extras = "--python", sys.executable, "--expected", "data.py", "--reports", "links.toml"
    assert main(["catalogue", *hunts, "--out", "all", *extras]) == 0
    cos, sin = Path("all/README.md").read_text().splitlines()[-2:]
    assert f"| 2.0.0, not {torch.__version__.partition('+')[0]} | no report found |" in cos
    assert "| listed; [#7](https://example.org/7) |" in sin

    Path("links.toml").write_text(f'{A.name} = "new"')
    assert main(["catalogue", "--out", "all", *extras]) == 2
    assert "no report found" in capsys.readouterr().err
    assert main(["catalogue", *hunts, "--out", str(folder)]) == 2
    assert "has other files" in capsys.readouterr().err


def test_a_catalogue_says_what_fix_does_about_an_entry(folder):
    Path("floor.py").write_text(FLOOR)
    assert main(["shrink", "floor.py", "bug", "--exporter", "torchscript"]) == 0
    assert main(["catalogue", "bug", "--out", "all", "--fix"]) == 0
    (entry,) = HuntLog(folder / "all").entries().values()
    assert entry.remedy not in (None, "none found")
    assert entry.remedy in Path("all/README.md").read_text()


def test_a_newer_format_is_refused(tmp_path, capsys):
    hunt = hunt_with(tmp_path / "hunt")
    (tmp_path / "hunt/hunt.json").write_text(json.dumps({"format": 2}))
    assert main(["diff", hunt, hunt]) == 2
    assert "Upgrade onnx-parity" in capsys.readouterr().err


@pytest.mark.parametrize("symptom", ["crash", "hang"])
def test_the_report_of_an_export_that_never_ends_expects_nothing_of_a_file(symptom, tmp_path):
    entry = CatalogueEntry(
        Cause("torchscript", "translate", symptom, "take"), "killed", ("take",), ""
    )
    write_entry(entry, {"repro.py": b"pass"}, tmp_path / "entry")
    report = (tmp_path / "entry" / "report.md").read_text()
    assert "## Expected\n\nA result or an error message" in report


@pytest.mark.parametrize(
    ("function", "project"),
    [
        (lambda x: x.diagonal_scatter(x[0, :3], 2), "pytorch/pytorch"),
        (lambda x: x.squeeze(0), "microsoft/onnxscript"),
    ],
    ids=["decomposition", "translation"],
)
def test_a_report_goes_to_the_project_whose_step_failed(function, project, tmp_path):
    program, options = program_of(function, torch.randn(5, 5)), QUICK | {"exporter": "dynamo"}
    fault = upstream(first_fault(program, options, diagnoses=False).fault)
    assert confirmed(draft_of(shrink(fault, options), options, "test"), tmp_path / "entry")
    assert f"For: `{project}`" in (tmp_path / "entry/report.md").read_text()


def test_shrink_reports_the_models_export_error_and_none_of_its_own_making():
    def forward(self, x):
        return torch.special.airy_ai(x.reshape(x.numel() // 2, 2))

    case = Case(module(forward), (torch.randn(3, 4),), dynamic_shapes=({0: "batch"},))
    entry, _ = shrink_case(case, {}, 20, examples=0)
    assert "airy_ai" in entry.entry.headline
