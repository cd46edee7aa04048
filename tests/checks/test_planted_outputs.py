"""The `export` and `outputs` checks fail on planted faults."""

from pathlib import Path

import numpy as np
import pytest
import torch

from harness import Case, ExportError, UsageError, export
from tests.support import ZOO, check, codes, errors, module, planted, read, result, write, written

DOUBLE = module(lambda self, x: x * 2)


def test_an_untouched_file_passes(tmp_path):
    report = check(
        ZOO["float32_mlp"], onnx=planted(ZOO["float32_mlp"], tmp_path, lambda graph: None)
    )
    assert report.ok
    assert report.findings == []
    assert 0 < result(report, "outputs").margin < 0.2


@pytest.mark.parametrize(
    ("name", "factor"), [("float32_mlp", 1.001), ("float64_mlp", 1 + 1e-7), ("float16_mlp", 1.05)]
)
def test_a_changed_weight(tmp_path, name, factor):
    def plant(graph):
        weight = read(graph, "3.weight")
        write(graph, "3.weight", (weight * factor).astype(weight.dtype))

    report = check(ZOO[name], onnx=planted(ZOO[name], tmp_path, plant, exporter="torchscript"))
    assert errors(report) == [("value", "output")]


def test_a_changed_bfloat16_weight(tmp_path):
    def plant(graph):
        weight = read(graph, "weight")
        write(graph, "weight", (weight.astype(np.float32) * 1.5).astype(weight.dtype))

    case = ZOO["bfloat16_storage"]
    path = planted(case, tmp_path, plant, export_options={"optimize": False})
    assert errors(check(case, onnx=path)) == [("value", "output")]


def test_swapped_weights(tmp_path):
    def plant(graph):
        first, second = read(graph, "a.b_c"), read(graph, "a_b.c")
        write(graph, "a.b_c", second)
        write(graph, "a_b.c", first)

    case = ZOO["dots_and_underscores"]
    report = check(case, onnx=planted(case, tmp_path, plant))
    assert set(errors(report)) == {("value", "output"), ("name", "a.b_c"), ("name", "a_b.c")}


def test_a_wrong_epsilon(tmp_path):
    def plant(graph):
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.name == "epsilon":
                    attribute.f = 1e-5

    case = ZOO["bert_encoder"]
    report = check(case, onnx=planted(case, tmp_path, plant, exporter="torchscript"))
    assert ("value", "hidden") in errors(report)


def test_outputs_with_swapped_values(tmp_path):
    def plant(graph):
        for node in graph.node:
            node.op_type = {"Sin": "Cos", "Cos": "Sin"}.get(node.op_type, node.op_type)

    report = check(ZOO["tuple_output"], onnx=planted(ZOO["tuple_output"], tmp_path, plant))
    assert errors(report) == [("value", "left"), ("value", "right")]


def test_unnamed_outputs_in_swapped_order(tmp_path):
    case = Case(module(lambda self, x: (x.sin(), x.cos())), torch.randn(3))
    report = check(case, onnx=planted(case, tmp_path, lambda graph: graph.output.reverse()))
    assert errors(report) == [("value", "output.0"), ("value", "output.1")]


def test_named_outputs_in_swapped_order_are_bound_by_name_with_a_warning(tmp_path):
    case = ZOO["tuple_output"]
    path = planted(case, tmp_path, lambda graph: graph.output.reverse())
    assert check(case, onnx=path).ok
    assert errors(check(case, onnx=path, strict=True)) == [("name", "outputs")]


def test_a_missing_output(tmp_path):
    case = ZOO["tuple_output"]
    report = check(case, onnx=planted(case, tmp_path, lambda graph: graph.output.pop(0)))
    assert errors(report) == [("missing-output", "left")]


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("(float[3] x) => (double[3] y) { s = Add(x, x) y = Cast<to=11>(s) }", {"dtype"}),
        ("(float[3] x) => (float[6] y) { y = Concat<axis=0>(x, x) }", {"shape"}),
        ("(float[3] x) => (float[3] y) { z = Sub(x, x) y = Div(z, z) }", {"value"}),
        ("(float[3] x) => (float[3] y) { y = NoSuchOp(x) }", {"invalid-model", "load-error"}),
        ("(int64[3] x) => (int64[3] y) { y = Add(x, x) }", {"run-error"}),
        ("(float[3] x, float[3] z) => (float[3] y) { y = Add(x, z) }", {"name"}),
    ],
)
def test_each_symptom_has_its_code(tmp_path, graph, expected):
    report = check(Case(DOUBLE, torch.randn(3)), onnx=written(tmp_path, f"g {graph}"))
    assert codes(report) == expected
    assert not report.ok


def test_an_integer_is_exact_beyond_what_a_double_holds(tmp_path):
    case = Case(module(lambda self, x: x + 1), torch.tensor([2**60]))
    path = written(tmp_path, "g (int64[1] x) => (int64[1] y) { y = Identity(x) }")
    assert errors(check(case, onnx=path)) == [("value", "output")]


def test_a_flipped_boolean(tmp_path):
    case = Case(module(lambda self, x: ~x), torch.tensor([True, False]))
    path = written(tmp_path, "g (bool[2] x) => (bool[2] y) { y = Identity(x) }")
    assert errors(check(case, onnx=path)) == [("value", "output")]


def test_a_float_mask_does_not_hide_a_fault(tmp_path):
    def attend(self, x, mask):
        return (x * self.gain + (1 - mask) * -1e9).softmax(-1)

    inputs = (torch.randn(4, 6), (torch.arange(6) < 4).float())
    wrong = export(Case(module(attend, gain=1.001), inputs), tmp_path / "wrong.onnx")
    assert codes(check(Case(module(attend, gain=1.0), inputs), onnx=wrong)) == {"value"}


def test_a_size_baked_into_a_trace_shows_at_the_second_size():
    case = Case(module(lambda self, x: x / len(x)), torch.randn(3, 2), dynamic_shapes=({0: "n"},))
    (finding,) = check(case, exporter="torchscript").findings
    assert finding.code == "value"
    assert "resized to n=6" in finding.message


def test_each_axis_gets_its_own_second_size():
    baked = module(lambda self, x: x / int(x.shape[1]))
    case = Case(baked, torch.randn(3, 2), dynamic_shapes=({0: "rows", 1: "columns"},))
    (finding,) = check(case, exporter="torchscript").findings
    assert "resized to columns=" in finding.message


def test_axes_that_the_model_ties_together_are_resized_together():
    model = module(lambda self, past, new, mask: torch.cat([past, new]) * mask / len(mask))
    inputs = (torch.randn(3), torch.randn(2), torch.ones(5))
    case = Case(model, inputs, dynamic_shapes=({0: "past"}, {0: "new"}, {0: "total"}))
    (finding,) = check(case, exporter="torchscript").findings
    assert "resized to past=6, total=8" in finding.message


def test_an_axis_that_cannot_be_resized_is_reported():
    case = Case(torch.nn.Linear(4, 2), torch.randn(3, 4), dynamic_shapes=({1: "width"},))
    (finding,) = check(case, exporter="torchscript").findings
    assert (finding.code, finding.severity, finding.subject) == ("shape", "warning", "width")


def test_a_frozen_axis(tmp_path):
    path = written(tmp_path, "g (float[3] x) => (float[3] y) { y = Add(x, x) }")
    case = Case(DOUBLE, torch.randn(3), dynamic_shapes=({0: "n"},))
    assert errors(check(case, onnx=path)) == [("shape", "x")]


@pytest.mark.parametrize("declared", ["3", "n"])
def test_a_declared_shape_that_is_wrong_at_another_size(tmp_path, declared):
    graph = f"g (float[n] x, float[m] z) => (float[{declared}] y) {{ y = Add(z, z) }}"
    case = Case(
        module(lambda self, x, z: z * 2),
        (torch.randn(3), torch.randn(3)),
        dynamic_shapes=({0: "n"}, {0: "m"}),
    )
    assert errors(check(case, onnx=written(tmp_path, graph))) == [("shape", "y")]


def test_a_failed_export_is_a_finding_and_nothing_after_it_passes():
    case = Case(module(lambda self, x: x if x.sum() > 0 else -x), torch.ones(2))
    report = check(case)
    (finding,) = report.findings
    assert (finding.code, finding.stage) == ("export-error", "capture")
    assert {r.status for r in report.results if r.check != "export"} == {"skipped"}
    assert codes(check(case, checks=["outputs"])) == {"export-error"}


@pytest.mark.parametrize(
    ("write_file", "code"),
    [(lambda path: None, "export-error"), (lambda path: path.write_text("junk"), "invalid-model")],
)
def test_an_exporter_function_that_writes_no_model(write_file, code):
    def exporter(model, args, kwargs, path):
        write_file(Path(path))

    assert codes(check(Case(DOUBLE, torch.ones(2)), exporter=exporter)) == {code}


def test_a_fixed_tolerance_replaces_the_measured_one_per_output(tmp_path):
    def outputs(self, x):
        return {"near": x * self.gain, "far": x * self.gain**2}

    x = torch.randn(5)
    path = export(Case(module(outputs, gain=1.01), x), tmp_path / "m.onnx", "torchscript").path
    case = Case(module(outputs, gain=1.0), x)
    assert check(case, onnx=path, rtol=0.03).ok
    assert errors(check(case, onnx=path, rtol=0.015)) == [("value", "far")]
    assert errors(check(case, onnx=path, atol={"far": 1.0})) == [("value", "near")]
    with pytest.raises(UsageError, match="Did you mean 'far'"):
        check(case, onnx=path, rtol={"farr": 1})


def test_the_fallback_rule_is_stated():
    report = check(ZOO["float64_mlp"], exporter="torchscript")
    assert "float64 is held to 1.0e-09" in result(report, "outputs").reason


def test_cancellation_is_no_false_alarm():
    variance = module(lambda self, x: (x * x).mean(1) - x.mean(1) ** 2)
    assert check(Case(variance, torch.randn(8, 500) + 100)).ok


def test_an_opset_that_the_exporter_did_not_deliver(tmp_path):
    case = Case(torch.nn.LayerNorm(4), torch.randn(2, 4))
    assert errors(check(case, opset=13)) == [("export-error", "opset")]
    with pytest.raises(ExportError, match="opset 13 was asked for"):
        export(case, tmp_path / "m.onnx", opset=13)


def test_names_that_the_file_contradicts_are_warnings(tmp_path):
    graph = "g (float[3] q) => (float[3] neg, float[3] c) { neg = Neg(q) c = Add(q, q) }"
    model, path = module(lambda self, x: {"a": -x, "neg": x * 2}), written(tmp_path, graph)
    report = check(Case(model, torch.randn(3), input_names=["pixels"]), onnx=path)
    assert report.ok
    assert [(f.code, f.subject) for f in report.findings] == [("name", "pixels"), ("name", "neg")]


def test_a_name_that_no_exporter_would_make_up_binds_its_output(tmp_path):
    graph = "g (float[3] q) => (float[3] b, float[3] c) { b = Neg(q) c = Add(q, q) }"
    model, path = module(lambda self, x: {"a": -x, "b": x * 2}), written(tmp_path, graph)
    assert ("value", "b") in errors(check(Case(model, torch.randn(3)), onnx=path))
