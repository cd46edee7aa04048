"""dynamo_export. tox runs these on the torch versions that have it."""

import pytest
import torch

from harness import Case, UsageError, export
from tests.support import ZOO, check, codes, errors, planted, read, result, write

IS_PRESENT = hasattr(torch.onnx, "dynamo_export")
needs_it = pytest.mark.skipif(not IS_PRESENT, reason="this torch has no dynamo_export")
needs_lifting = pytest.mark.skipif(
    not hasattr(getattr(torch.onnx, "ONNXProgram", None), "model_signature"),
    reason="this torch's exporter does not lift the weights of an ExportedProgram",
)
BOTH = {"exporter": "dynamo_export", "modes": ["real", "fake"]}


def counter_program():
    case = ZOO["counter"]
    return Case(torch.export.export(case.model(), case.args))


@pytest.mark.skipif(IS_PRESENT, reason="this torch has dynamo_export")
def test_where_it_is_absent_everything_is_skipped_with_the_reason():
    report = check(ZOO["float32_mlp"], **BOTH)
    assert {(r.status, r.reason) for r in report.results} == {
        ("skipped", "this torch has no dynamo_export exporter")
    }
    assert not report.ok


@needs_lifting
@pytest.mark.parametrize(
    "build", [counter_program, lambda: ZOO["counter"]], ids=["program", "module"]
)
def test_the_exporters_own_schema_carries_state(tmp_path, build):
    case = build()
    schema = export(case, tmp_path / "m.onnx", exporter="dynamo_export").schema
    assert [port.name for port in schema.inputs] == ["arg0_1", "arg1_1", "arg2_1", "arg3_1"]
    assert [(port.role, port.source) for port in schema.inputs[:3]] == [
        ("weight", "linear.weight"),
        ("weight", "linear.bias"),
        ("state", "steps"),
    ]
    assert [port.role for port in schema.outputs] == ["state", "user"]
    report = check(case, **BOTH)
    assert report.ok
    assert [r.status for r in report.results if r.check == "state"] == ["passed", "passed"]


@needs_lifting
def test_a_lifted_file_made_elsewhere_is_aligned_and_its_frozen_state_found(tmp_path):
    def plain(program, args, kwargs, path):
        torch.onnx.dynamo_export(program, *args).save(path)

    def freeze(graph):
        graph.output[0].name = "arg2_1"

    case = counter_program()
    assert result(check(case, exporter=plain), "state").status == "passed"
    assert codes(check(case, onnx=planted(case, tmp_path, freeze, exporter=plain))) == {"state"}


@needs_lifting
def test_a_programs_weights_keep_names_that_differ_only_in_dots():
    case = ZOO["dots_and_underscores"]
    report = check(Case(torch.export.export(case.model(), case.args)), exporter="dynamo_export")
    assert report.ok
    assert len(result(report, "ties").weights) == 2


@needs_it
def test_a_changed_weight_is_found(tmp_path):
    def plant(graph):
        write(graph, "3.bias", read(graph, "3.bias") * 1.01)

    case = ZOO["float32_mlp"]
    path = planted(case, tmp_path, plant, exporter="dynamo_export")
    assert errors(check(case, onnx=path)) == [("value", "output")]


@needs_it
def test_a_fake_export_takes_its_weights_from_the_checkpoint(tmp_path):
    case = ZOO["tuple_output"]
    artifact = export(case, tmp_path / "m.onnx", "dynamo_export", "fake", checkpoint=case.model())
    ports = (*artifact.schema.inputs, *artifact.schema.outputs)
    assert [port.name for port in ports] == ["features", "left", "right"]
    assert check(case, onnx=artifact).ok


@needs_it
def test_lift_carries_state_and_changed_inputs():
    report = check(ZOO["state_and_input_mutation"], lift="state", **BOTH)
    assert [r.status for r in report.results if r.check == "state"] == ["passed", "passed"]


@needs_it
def test_another_opset_is_skipped():
    assert "only opset 18" in str(check(ZOO["float32_mlp"], exporter="dynamo_export", opset=17))


@needs_it
def test_a_failed_export_leaves_no_file_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert codes(check(ZOO["cond_true_branch"], exporter="dynamo_export")) == {"export-error"}
    assert list(tmp_path.iterdir()) == []


@needs_lifting
def test_a_checkpoint_that_could_not_be_attached_is_refused(tmp_path):
    case = ZOO["counter"]
    with pytest.raises(UsageError, match='lift="state"'):
        export(case, tmp_path / "m.onnx", "dynamo_export", "fake", checkpoint=case.model())
    weightless = export(case, tmp_path / "m.onnx", "dynamo_export")
    assert [f.subject for f in check(case, onnx=weightless).findings] == ["weights"]
