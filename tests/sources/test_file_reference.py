"""An ONNX file as the reference."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from harness import Case, UsageError, export, verify
from harness.cli import main
from models_zoo import faults
from tests.support import check, converted, errors, module, read, rename, result, write, written

FAULTS = {case.name: case for case in faults.CASES}


@pytest.fixture
def before(tmp_path):
    def forward(self, ids, attention_mask):
        h = self.norm(self.table(ids)) * attention_mask[..., None]
        return self.head(torch.sigmoid(self.mix(h)).sum(1))

    parts = {"table": nn.Embedding(5000, 16), "norm": nn.LayerNorm(16)}
    model = module(forward, mix=nn.Linear(16, 32), head=nn.Linear(32, 20), **parts)
    inputs = torch.randint(5000, (2, 5)), torch.ones(2, 5, dtype=torch.int64)
    case = Case(model, inputs, dynamic_shapes=({0: "batch", 1: "length"},) * 2, output_names=["y"])
    return export(case, tmp_path / "before.onnx", "torchscript").path


def changed(path, change):
    model = onnx.load(path)
    change(model.graph)
    onnx.save(model, after := path.with_name("after.onnx"))
    return after


def swap_the_activation(graph):
    next(node for node in graph.node if node.op_type == "Sigmoid").op_type = "HardSigmoid"


@pytest.mark.parametrize("tool", ["optimised", "half", "int8"])
def test_a_right_file_passes_with_no_example(before, tool):
    report = verify(Case(before), onnx=converted(before, tool), providers=["cpu"])
    assert report.ok, report
    assert result(report, "generated").examples > 40
    assert "PyTorch" not in str(report.results)


@pytest.mark.parametrize("is_renamed", [False, True])
def test_the_first_wrong_node_is_named(before, is_renamed, tmp_path):
    def plant(graph):
        swap_the_activation(graph)
        values = [name for node in graph.node for name in node.output if name != "y"]
        rename(graph, {name: f"v{n}" for n, name in enumerate(values)} if is_renamed else {})

    report = check(Case(before), onnx=changed(before, plant), bundles=tmp_path / "out")
    finding = report.findings[0]
    assert (finding.code, finding.node) == ("value", "/Sigmoid")
    assert main(["replay", finding.diagnosis.bundle]) == 1


def test_a_row_that_no_input_reaches(before):
    def plant(graph):
        table = read(graph, "table.weight").copy()
        table[3456] = 0
        write(graph, "table.weight", table)

    assert errors(check(Case(before), onnx=changed(before, plant))) == [("value", "table.weight")]


def test_a_small_part_of_a_half_file(tmp_path):
    def make(name, sign):
        def forward(self, x):
            return torch.cat([self.boxes(x) * 600, (sign * self.score(x)).sigmoid()], -1)

        case = Case(module(forward, **layers), (torch.randn(30, 8),))
        return export(case, tmp_path / name, "torchscript").path

    layers = {"boxes": nn.Linear(8, 4), "score": nn.Linear(8, 1)}
    right, wrong = make("right.onnx", 1), make("wrong.onnx", -1)
    assert check(Case(right), onnx=converted(right, "half")).ok
    assert "differs in 30 of 150 elements" in str(check(Case(right), onnx=converted(wrong, "half")))


def test_a_fault_that_only_a_generated_input_shows(tmp_path):
    text = "g (float[N, 4] x) => (float[N, 4] y) {{ {} }}"
    first = written(tmp_path, text.format("y = Relu(x)")).rename(tmp_path / "first.onnx")
    body = (
        "a = Constant <value = float {0}> () b = Constant <value = float {6}> () y = Clip(x, a, b)"
    )
    second = written(tmp_path, text.format(body))
    assert check(Case(first), onnx=second).ok
    assert (
        result(verify(Case(first), onnx=second, providers=["cpu"]), "generated").status == "failed"
    )


def test_the_tolerance_is_measured(tmp_path):
    text = "g (float[8] x) => (float[8] y) {{ k = Constant <value = float {{3000}}> () {} }}"
    first = written(tmp_path, text.format("s = Add(x, k) y = Sub(s, k)")).rename(
        tmp_path / "a.onnx"
    )
    assert check(Case(first), onnx=written(tmp_path, text.format("y = Identity(x)"))).ok
    plain = written(tmp_path, text.format("y = Identity(x)")).rename(tmp_path / "b.onnx")
    assert not check(Case(plain), onnx=first).ok


def test_a_file_alone_is_checked_across_optimisation_levels(before, tmp_path):
    report = verify(Case(before), examples=0)
    ran = {
        r.provider_options for r in report.results if r.check == "outputs" and r.status == "passed"
    }
    assert ran == {None, "level=basic", "level=extended"}
    path = export(FAULTS["transposed_matrix_times_vector"], tmp_path / "m.onnx").path
    finding = verify(Case(path), examples=0).findings[0]
    assert (finding.stage, finding.diagnosis.culprit) == ("runtime-opt", "MatmulTransposeFusion")


def test_sizes_follow_from_the_weights(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 2, 8, 8), nn.Flatten(), nn.Linear(128, 4)).eval()
    axes = {"x": {0: "batch", 1: "channels", 2: "height", 3: "width"}}
    inputs, path = (torch.randn(1, 3, 64, 64),), tmp_path / "m.onnx"
    torch.onnx.export(model, inputs, path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    assert check(Case(path)).ok


def test_the_command_with_real_inputs(before, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    after, flags = (
        changed(before, swap_the_activation).name,
        ["--examples", "0", "--provider", "cpu"],
    )
    np.savez(
        "a.npz", Attention_Mask=np.ones((3, 7)), ids=np.arange(21, dtype=np.int32).reshape(3, 7)
    )
    np.savez("b.npz", np.ones((1, 2), int), np.ones((1, 2), bool))
    assert main(["verify", "before.onnx", "--inputs", "a.npz", "--inputs", "b.npz", *flags]) == 0
    assert main(["verify", "before.onnx", "--onnx", after, "--inputs", "a.npz", *flags]) == 1
    assert "ids: int64[3, 7]" in capsys.readouterr().out
    assert main(["verify", "before.onnx", "--inputs", "before.onnx"]) == 2
    assert main(["verify", "models_zoo:counter", "--inputs", "a.npz"]) == 2


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"ids": np.ones((1, 2), int)}, "No value is given for the input attention_mask"),
        ({"idz": np.ones((1, 2), int)}, "Did you mean 'ids'"),
        ({"ids": np.full((1, 2), 0.5)}, "ids is int64, which cannot hold"),
        ({"ids": np.full((1, 2), 9999), "attention_mask": np.ones((1, 2))}, "refuses its inputs"),
    ],
)
def test_bad_inputs(before, inputs, cause):
    with pytest.raises(UsageError, match=cause):
        check(Case(before, kwargs=inputs))


def test_there_is_nothing_to_export(before, tmp_path):
    with pytest.raises(UsageError, match="ONNX file"):
        export(Case(before), tmp_path / "again.onnx")
    with pytest.raises(UsageError, match="no such file"):
        verify(Case(tmp_path / "none.onnx"))
