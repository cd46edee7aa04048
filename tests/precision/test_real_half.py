"""What onnxruntime's CPU provider hides in a half file, by computing it in float32."""

import copy

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

from harness import Case, Report, export, verify
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import save_graph
from harness.cli import main
from harness.precision.real_half import to_real_half
from tests.support import EXPORTERS, check, codes, converted, module, result, written


class Norm(nn.Module):
    def __init__(self, gain, epsilon=1e-6):
        super().__init__()
        self.up, self.down, self.epsilon = nn.Linear(16, 32, bias=False), nn.Linear(32, 16), epsilon
        self.up.weight.data *= gain

    def forward(self, x):
        h = self.up(x)
        squares = h * h
        return self.down(h / (squares.mean(-1, keepdim=True) + self.epsilon).sqrt())


def norm_case(gain, epsilon=1e-6):
    return Case(Norm(gain, epsilon).eval(), (torch.randn(4, 16),), dynamic_shapes=({0: "batch"},))


def half_file(case, folder, exporter="torchscript"):
    return converted(export(case, folder / "m.onnx", exporter).path, "half")


def first_error(report):
    return next(finding for finding in report.findings if finding.severity == "error")


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_an_overflow_is_found_with_its_line_and_headroom(exporter, tmp_path):
    case = norm_case(900)
    report = check(case, onnx=half_file(case, tmp_path, exporter))
    finding = first_error(report)
    assert finding.headline.startswith("in simulated fp16")
    rows = dict(finding.rows)
    largest = float(case.model.up(*case.args).detach().abs().max()) ** 2
    assert rows["range"].startswith("overflows")
    assert float(rows["range"].split()[-1][:-1]) == pytest.approx(65504 / largest, rel=0.06)
    path, _, line = finding.source.rpartition(":")
    assert "squares = h * h" in open(path).readlines()[int(line) - 1]  # noqa: PTH123, SIM115


def test_a_value_that_flushes_to_zero(tmp_path):
    case = norm_case(1e-4, epsilon=0)
    assert dict(first_error(check(case, onnx=half_file(case, tmp_path))).rows)["range"].startswith(
        "underflows"
    )


def test_a_right_file_passes_and_says_that_it_was_judged_so(tmp_path):
    case = norm_case(1, epsilon=1e-3)
    report = verify(case, onnx=half_file(case, tmp_path), providers=["cpu"])
    assert report.ok, report
    assert "in simulated fp16: output has cosine" in result(report, "outputs").reason


def test_an_overflow_that_only_a_generated_input_shows(tmp_path):
    case = norm_case(40, epsilon=1e-3)
    path = half_file(case, tmp_path)
    assert check(case, onnx=path).ok
    findings = result(verify(case, onnx=path, providers=["cpu"]), "generated").findings
    assert any(finding.headline.startswith("in simulated fp16") for finding in findings)


def test_the_rounding_is_that_of_the_specification_in_subgraphs_too(tmp_path):
    path = written(
        tmp_path,
        """g (float16[64] x, bool c) => (float16[64] y, float16[64] z) {
            s = Mul(x, x)
            z = Add(s, x)
            y = If(c) <then_branch = a () => (float16[64] t) { u = Mul(z, s) t = Div(u, s) },
                       else_branch = b () => (float16[64] e) { e = Identity(z) }>
        }""",
    )
    feeds = {"x": np.geomspace(1e-3, 300, 64).astype(np.float16), "c": np.array(True)}
    to_real_half(graph := load_graph(path))
    save_graph(graph, rounded := tmp_path / "rounded.onnx")
    onnx.checker.check_model(rounded, full_check=True)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(str(path)).run(None, feeds)
    assert not np.isfinite(expected[0]).all()
    np.testing.assert_array_equal(onnxruntime.InferenceSession(rounded).run(None, feeds), expected)


@pytest.mark.parametrize(("offset", "is_right"), [(0.0, True), (300.0, False)])
def test_bfloat16(offset, is_right, tmp_path):
    model = module(
        lambda self, x: (self.linear(x) + offset).relu() - offset, linear=nn.Linear(16, 32)
    )
    case = Case(model, (torch.randn(4, 16),))
    narrow = copy.deepcopy(model).bfloat16()
    twin = module(lambda self, x: self.narrow(x.bfloat16()).float(), narrow=narrow)
    path = export(Case(twin, case.args), tmp_path / "m.onnx", "torchscript").path
    on_the_cpu = check(case, onnx=path, diagnose=False)
    assert "load-error" in codes(on_the_cpu)
    assert "cpu:arithmetic=half" in str(on_the_cpu)
    assert check(case, onnx=path, providers=["cpu:arithmetic=half"]).ok == is_right


def test_its_bundle_shows_the_fault_and_knows_a_mended_file(tmp_path):
    case = norm_case(900)
    path = half_file(case, tmp_path)
    report = check(case, onnx=path, bundles=tmp_path / "out")
    bundle = first_error(report).diagnosis.bundle
    assert "unknown" not in dict(first_error(report).rows)
    assert main(["replay", bundle]) == 1
    assert main(["replay", bundle, "--onnx", str(path)]) == 1
    assert main(["replay", bundle, "--onnx", str(tmp_path / "m.onnx")]) == 0
    report.save(tmp_path / "r.json")
    assert Report.load(tmp_path / "r.json") == report
