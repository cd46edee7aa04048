"""Slips that must cost neither a file nor a wrong verdict."""

import sys

import numpy as np
import pytest
import torch
from torch import nn

from harness import Case, UsageError, export, verify
from harness.cli import main
from harness.verdict.similarity import of_floats
from tests.support import check, codes, module


@pytest.mark.parametrize(
    "arguments",
    [
        ["verify", "c.py", "--json", "c.py"],
        ["verify", "c.py", "--onnx", "m.onnx", "--html", "m.onnx"],
        ["export", "c.py", "c.py"],
    ],
)
def test_an_input_is_not_overwritten(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    source = "import torch, harness\ncase = harness.Case(torch.nn.Tanh(), torch.ones(2))\n"
    (tmp_path / "c.py").write_text(source)
    (tmp_path / "m.onnx").write_text("mine")
    assert main(arguments) == 2
    assert [(tmp_path / name).read_text() for name in ("c.py", "m.onnx")] == [source, "mine"]


def test_a_tool_that_exits_has_failed():
    case = Case(nn.Tanh(), torch.ones(2))
    assert codes(check(case, exporter=lambda *_: sys.exit(0))) == {"export-error"}
    assert not check(case, exporter="torchscript", graph_pass=lambda _: sys.exit(0)).ok


def test_a_pass_that_had_no_file_has_not_passed():
    case = Case(nn.Tanh(), torch.ones(2))
    report = check(case, exporter=lambda *_: None, graph_pass=lambda model: model)
    assert {result.status for result in report.results} == {"skipped"}


def test_parts_take_the_weights_under_their_own_names(tmp_path):
    whole = nn.ModuleDict({"encoder": nn.Linear(4, 4), "decoder": nn.Linear(4, 4)})
    x, state = torch.randn(2, 4), whole.state_dict()
    parts = {name: Case(lambda: nn.Linear(4, 4), x) for name in whole}
    for name, file in export(parts, tmp_path, mode="fake", checkpoint=state).items():
        assert verify(Case(whole[name], x), onnx=file, examples=0).ok
    half = {key: value for key, value in state.items() if key.startswith("encoder")}
    with pytest.raises(UsageError, match="decoder"):
        export(parts, tmp_path, mode="fake", checkpoint=half)


def test_similarity_sees_through_an_offset_and_past_a_quiet_row():
    values, counts = np.random.default_rng(0).normal(size=(8, 32)), np.ones((8, 32), bool)
    assert of_floats(100 + 8 * values, 100 - 8 * values, counts).cosine < 0
    values -= values.mean()
    values[0] = 0
    assert of_floats(values, values + 0.01, counts).cosine > 0.99


def test_a_quantized_file_that_is_wrong_at_one_size_fails(tmp_path):
    model = module(lambda self, x: x * 2 if len(x) > 1 else -x)
    case = Case(model, torch.randn(4, 20), dynamic_shapes=({0: "batch"},))
    path = export(case, tmp_path / "m.onnx", exporter="torchscript").path
    assert codes(check(case, onnx=path, precision="quantized", examples=10)) == {"value"}
