import json
import textwrap
from pathlib import Path

import pytest
import torch

from harness import Report, cases_of_script, verify
from harness.cli import main
from tests.support import new_errors

pytestmark = pytest.mark.usefixtures("own_import_path")

START = """
import io, os, shutil, sys, onnx, torch
from torch import nn
from torch.onnx import export

model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Tanh(), nn.Linear(8, 2))
x = torch.randn(3, 4)
ports = dict(input_names=["x"], output_names=["y"], dynamic_axes={"x": {0: "n"}, "y": {0: "n"}})

def spoil(source, target):
    graph = onnx.load(source)
    next(node for node in graph.graph.node if node.op_type == "Tanh").op_type = "Softsign"
    onnx.save(graph, target)
"""
EXPORT = 'export(model.eval(), (x,), "m.onnx", dynamo=False, **ports)\n'


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def running(code, *flags, after=()):
        Path("my export.py").write_text(START + textwrap.dedent(code))
        status = main(["run", "--no-isolate", "--json", "r.json", *flags, "my export.py", *after])
        return status, "".join(capsys.readouterr())

    return running


def test_a_script_runs_as_it_is_and_its_file_passes(run):
    plain = torch.onnx.export, torch.nn.Module.__call__
    code = (
        EXPORT + "print('said', sys.argv[1:], __name__)\nmodel[0].reset_parameters()\nsys.exit(0)"
    )
    status, text = run(code, after=["--seed", "x"])
    assert (status, "said ['--seed', 'x'] __main__" in text, "m.onnx: ok" in text) == (
        0,
        True,
        True,
    )
    assert plain == (torch.onnx.export, torch.nn.Module.__call__)


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("layers", ["model", "model[:2]"])
def test_a_forgotten_eval_is_named(run, dynamo, layers):
    status, _ = run(f'export({layers}, (x,), "m.onnx", dynamo={dynamo})')
    assert (status, {f.cause for f in new_errors(Report.load("r.json"))}) == (1, {"training-mode"})


def test_a_later_save_is_not_blamed(run):
    steps = 'graph = onnx.load("m.onnx"); graph.graph.node[-2].op_type = "Softsign"\n'
    _, text = run(EXPORT + steps + 'onnx.save(graph, "m.onnx")\nonnx.save(graph, "m.onnx")')
    assert "broken as written by my export.py:16," in text


def test_the_step_that_broke_a_file_is_named(run):
    steps = 'onnx.save(onnx.load("m.onnx"), "m.onnx")\nspoil("m.onnx", "m.onnx")\n'
    status, text = run(EXPORT + steps + 'shutil.copy("m.onnx", "n.onnx")')
    assert status == 1
    assert text.count("broken as written by my export.py:13, and was not before") == 2


def test_a_file_is_not_lost_with_its_namesake_in_a_removed_folder(run):
    code = 'os.mkdir("t"); shutil.copy("m.onnx", "t"); spoil("m.onnx", "m.onnx")'
    code += '; shutil.rmtree("t")'
    assert "broken as written by my export.py" in run(EXPORT + code)[1]


def test_each_file_goes_to_its_own_model(run):
    code = """
    export(nn.Linear(4, 1).eval(), (x,), "other.onnx", dynamo=False)
    from onnxruntime.quantization import quantize_dynamic
    os.mkdir("out")
    quantize_dynamic("m.onnx", "out/int8.onnx")
    spoil("m.onnx", "bad.tmp.onnx")
    os.replace("bad.tmp.onnx", "bad.onnx")
    """
    status, _ = run(EXPORT + textwrap.dedent(code))
    results = json.loads(Path("r.json").read_text())["results"]
    assert {r["case"] for r in results} == {"m.onnx", "other.onnx", "int8.onnx", "bad.onnx"}
    assert (status, {r["case"] for r in results if r["status"] == "failed"}) == (1, {"bad.onnx"})


@pytest.mark.parametrize(
    "code",
    [
        'export(model.eval(), (x,), dynamo=True).save("m.onnx")',
        "export(model.eval(), x, f := io.BytesIO(), dynamo=False)\n"
        'open("m.onnx", "wb").write(f.getvalue())',
        'with open("m.onnx", "wb") as f: export(model.eval(), x, f, dynamo=False)',
    ],
)
def test_other_ways_to_write_the_file(run, code):
    status, text = run(code)
    assert (status, "m.onnx: ok" in text) == (0, True)


def test_real_calls_become_samples_and_the_case_can_be_kept(run):
    code = "model.eval()(torch.randn(7, 4))\n" + EXPORT + "model(torch.randn(5, 4)); model(x)"
    assert run(code, "--save-case", "ci/cases.py")[0] == 0
    (case,) = cases_of_script("my export.py")
    assert [len(sample["input"]) for sample in case.samples] == [7, 5]
    assert verify(case).ok
    assert main(["verify", "--no-isolate", "ci/cases.py"]) == 0


def test_names_in_another_order_than_the_models_are_a_slip(run):
    code = """
    class Net(nn.Module):
        def forward(self, a, b):
            return a - b
    export(Net(), (x, x.exp()), "m.onnx", input_names=["b", "a"], dynamo=False)
    """
    assert "swapped-inputs" in run(code)[1]


@pytest.mark.parametrize(
    ("code", "wanted", "words"),
    [
        ("model(x)", 2, "did not call torch.onnx.export"),
        (EXPORT + "os.remove('m.onnx')", 2, "left no ONNX file"),
        (EXPORT + "sys.exit(7)", 7, ""),
        (EXPORT + "sys.exit('no weights')", 1, "no weights"),
        ("1 / 0", 1, 'my export.py", line 14, in <module>'),
    ],
)
def test_a_script_that_fails_or_exports_nothing(run, code, wanted, words):
    status, text = run(code)
    assert (status, words in text, "runpy" in text) == (wanted, True, False)


def test_the_case_does_not_replace_a_file_of_the_users(run):
    status, text = run(EXPORT, "--save-case", "my export.py")
    assert (status, "a file of yours" in text, Path("m.onnx").exists()) == (2, True, False)


def test_a_module_in_the_supervised_child(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    own = "class Net(nn.Module):\n"
    own += "    def forward(self, x): return x if x.max() > -1 else -x\nmodel = Net()\n"
    Path("exporting_tool.py").write_text(START + own + EXPORT)
    assert main(["run", "-m", "exporting_tool"]) == 1
    text = capsys.readouterr().out
    assert ("unsupervised" in text, "branch  exporting_tool.py:15" in text) == (False, True)
