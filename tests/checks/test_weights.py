"""The `names` and `ties` checks, and the account of each weight."""

import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

from harness import Case, export
from tests.support import (
    EXPORTERS,
    ZOO,
    check,
    errors,
    module,
    planted,
    read,
    rename,
    result,
    write,
)

UNOPTIMISED = {"export_options": {"optimize": False}}


def fates(report):
    return {weight.name: weight.fate for weight in result(report, "ties").weights}


def test_a_renamed_initializer_is_a_warning_and_fails_when_strict(tmp_path):
    case = ZOO["float32_mlp"]
    path = planted(case, tmp_path, lambda graph: rename(graph, {"0.weight": "val_9"}))
    (finding,) = check(case, onnx=path).findings
    assert (finding.code, finding.severity, finding.subject) == ("name", "warning", "0.weight")
    assert "val_9" in finding.message
    assert result(check(case, onnx=path, strict=True), "names").status == "failed"


def test_initializers_that_traded_names_are_errors_though_the_outputs_are_right(tmp_path):
    case, names = ZOO["dots_and_underscores"], {"a.b_c": "a_b.c", "a_b.c": "a.b_c"}
    report = check(case, onnx=planted(case, tmp_path, lambda graph: rename(graph, names)))
    assert sorted(errors(report)) == [("name", "a.b_c"), ("name", "a_b.c")]


@pytest.mark.parametrize("options", [{"lift": "all"}, {"mode": "fake"}])
def test_a_renamed_weight_is_an_error_where_weights_are_bound_by_name(tmp_path, options):
    case = ZOO["float32_mlp"]
    path = planted(case, tmp_path, lambda graph: rename(graph, {"0.weight": "w"}), **options)
    assert errors(check(case, onnx=path)) == [("name", "w")]


@pytest.mark.parametrize("as_node", [False, True], ids=["initializer", "constant_node"])
@pytest.mark.parametrize("transposed", [False, True], ids=["plain", "transposed"])
def test_a_duplicated_tie(tmp_path, as_node, transposed):
    def plant(graph):
        table = read(graph, next(t.name for t in graph.initializer if t.name.endswith("weight")))
        copy = numpy_helper.from_array(table.T if transposed else table, "copy")
        transpose = next(node for node in graph.node if node.op_type == "Transpose")
        transpose.input[0] = "copy"
        if transposed:
            transpose.op_type = "Identity"
            del transpose.attribute[:]
        if as_node:
            graph.node.insert(0, helper.make_node("Constant", [], ["copy"], value=copy))
        else:
            graph.initializer.append(copy)

    case = ZOO["tied_lm_large"]
    report = check(case, onnx=planted(case, tmp_path, plant))
    assert errors(report) == [("tie", "embed.weight")]
    (account,) = result(report, "ties").weights
    assert (account.aliases, account.fate) == (("head.weight",), "duplicated")
    assert (account.expected_copies, account.stored_copies) == (1, 2)
    assert account.wasted_bytes == 513 * 16 * 4


def test_a_tie_through_a_transposed_view_counts():
    model = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 4))
    model[1].weight = nn.Parameter(model[0].weight.detach().t())
    assert errors(check(Case(model, torch.randn(2, 4)))) == [("tie", "0.weight")]


def test_one_name_stored_twice_is_a_warning():
    model = module(
        lambda self, ids: self.embed(ids) @ self.embed.weight.t(), embed=nn.Embedding(9, 4)
    )
    report = check(Case(model, torch.tensor([[1, 2]])), exporter="torchscript")
    assert [(f.code, f.severity) for f in report.findings] == [("tie", "warning")]


@pytest.mark.parametrize("options", [{}, UNOPTIMISED, {"exporter": "torchscript"}])
def test_equal_but_untied_weights_are_no_tie(options):
    report = check(ZOO["equal_but_untied"], **options)
    assert report.ok
    assert fates(report)["second.weight"] == ("kept" if options == UNOPTIMISED else "merged")


def test_untied_weights_that_are_each_others_transpose_are_no_tie():
    model = nn.Sequential(
        nn.Embedding(9, 4), nn.Linear(4, 9, bias=False), nn.Linear(9, 4, bias=False)
    )
    with torch.no_grad():
        model[1].weight.copy_(model[0].weight)
        model[2].weight.copy_(model[0].weight.t())
    assert check(Case(model, torch.tensor([[1, 2]])), exporter="torchscript").ok


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_constant_that_equals_a_fresh_tied_weight_is_no_copy(exporter):
    norm = nn.LayerNorm(4)
    model = module(lambda self, x: self.b(self.a(x)).maximum(torch.ones(4)), a=norm, b=norm)
    assert check(Case(model, torch.randn(2, 4)), exporter=exporter).ok


def test_every_fate_is_told_apart():
    assert fates(check(ZOO["unused_weights"])) == {
        "body.weight": "kept",
        "body.bias": "kept",
        "training_head.weight": "unused",
        "training_head.bias": "unused",
    }
    assert fates(check(ZOO["tied_lm_large"])) == {"embed.weight": "aliased"}
    assert fates(check(ZOO["shared_block"]))["0.0.weight"] == "transposed"
    folded = check(ZOO["resnet"])
    assert fates(folded)["0.0.weight"] == fates(folded)["0.1.running_var"] == "folded"
    assert fates(folded)["0.1.num_batches_tracked"] == "unused"
    assert not result(folded, "names").findings


def test_a_fold_that_is_not_the_batch_norms_is_a_warning(tmp_path):
    def plant(graph):
        write(graph, "0.0.weight", read(graph, "0.0.weight") * 2)

    report = check(ZOO["resnet"], onnx=planted(ZOO["resnet"], tmp_path, plant), checks=["names"])
    reused = next(f for f in report.findings if f.subject == "0.0.weight")
    assert "does not hold that weight's value" in reused.message


def test_an_lstm_has_no_ties():
    weights = result(check(ZOO["lstm"], exporter="torchscript"), "ties").weights
    assert len(weights) == 16
    assert not any(weight.aliases for weight in weights)


def test_a_damaged_row_that_no_input_reads(tmp_path):
    def plant(graph):
        table = read(graph, "weight").copy()
        table[19] = 0
        write(graph, "weight", table)

    case = Case(nn.Embedding(20, 4), torch.tensor([[1, 2, 3]]))
    (finding,) = check(case, onnx=planted(case, tmp_path, plant)).findings
    assert (finding.code, finding.severity, finding.subject) == ("value", "error", "weight")
    assert "4 of 80 elements" in finding.message


def test_a_file_that_still_waits_for_its_weights_says_so(tmp_path):
    case = ZOO["float32_mlp"]
    (finding,) = check(case, onnx=export(case, tmp_path / "m.onnx", mode="fake")).findings
    assert (finding.severity, finding.subject) == ("error", "weights")
    assert "attach_weights" in finding.message
