"""Ranking the layers of a half or quantized file, and naming a broken one."""

import copy

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization
from torch import nn

from harness import Case, Report, export
from harness.cli import main
from tests.support import EXPORTERS, check, converted, read, write

STRICT = {"thresholds": {"snr": 200}}  # which no such file meets, so that each gets its ranking


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = (nn.Linear(32, 32) for _ in range(3))
        self.norm = nn.LayerNorm(32)

    def forward(self, x):
        h = self.first(x).tanh()
        return self.third(self.norm(h + self.second(h)))


@pytest.fixture
def case():
    return Case(Stack().eval(), (torch.randn(4, 6, 32),))


def statically(path, case, form):
    inputs = iter([{onnx.load(path).graph.input[0].name: case.args[0].numpy()}])
    reader = type(
        "R", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(inputs, None)}
    )
    unsigned, target = quantization.QuantType.QUInt8, path.with_name("static.onnx")
    quantization.quantize_static(
        path,
        target,
        reader(),
        quantization.QuantFormat[form],
        activation_type=unsigned,
        reduce_range=True,
    )
    return target


def in_four_bits(path):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=16, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, target := path.with_name("int4.onnx"))
    return target


def lowered(case, folder, form, exporter="torchscript"):
    """The file, and the names that the second layer's weight and product had in float32."""
    path = export(case, folder / "m.onnx", exporter).path
    second = [node for node in onnx.load(path).graph.node if node.op_type == "MatMul"][1]
    if form in ("QDQ", "QOperator"):
        low = statically(path, case, form)
    else:
        low = in_four_bits(path) if form == "int4" else converted(path, form)
    return low, second.input[1], second.output[0]


def spoil(path, name, change):
    model = onnx.load(path)
    array = read(model.graph, name)
    write(model.graph, name, change(array).astype(array.dtype))
    onnx.save(model, path)


def layers_of(case, path, **options):
    report = check(case, onnx=path, checks=["outputs"], **STRICT | options)
    finding = report.findings[0]
    assert finding.diagnosis, finding.message
    return finding.diagnosis.layers


def blamed(case, path):
    """The module, and what is said of the weights."""
    finding = check(case, onnx=path, checks=["outputs"]).findings[0]
    assert finding.headline.startswith("without its rounding, ")
    return finding.diagnosis.module, dict(finding.rows)["weights"]


SCALES = {"half": "", "int8": "_scale", "QDQ": "_scale", "QOperator": "_scale", "int4": "_scales"}


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("form", SCALES)
def test_rounding_is_no_fault_and_a_wrong_scale_is(form, exporter, case, tmp_path):
    path, weight, _ = lowered(case, tmp_path, form, exporter)
    clean = layers_of(case, path)
    assert {"first", "second", "third"} <= {layer.name for layer in clean}
    assert [layer for layer in clean if layer.fault] == []
    spoil(path, weight + SCALES[form], lambda scale: scale * 0.6)
    assert blamed(case, path) == ("second", "second.weight is stored times 0.6")


def test_a_wrong_zero_point(case, tmp_path):
    path, weight, _ = lowered(case, tmp_path, "int8")
    spoil(path, f"{weight}_zero_point", lambda zero: zero + 3)
    assert blamed(case, path)[0] == "second"


def test_a_saturated_range(case, tmp_path):
    path, _, _ = lowered(case, tmp_path, "QDQ")
    spoil(path, "/second/Add_output_0_scale", lambda scale: scale / 4)
    worst = layers_of(case, path)[0]
    assert (worst.name, worst.fault[:17]) == ("second", "a saturated range")


@pytest.mark.parametrize("has_model", [True, False])
def test_a_weight_with_some_rows_lost(has_model, case, tmp_path):
    path, weight, _ = lowered(case, tmp_path, "int8")
    spoil(path, f"{weight}_quantized", lambda steps: steps * (np.arange(32) % 16 > 0)[:, None])
    module, remark = blamed(case if has_model else Case(tmp_path / "m.onnx", case.args), path)
    assert (module, remark.endswith("times 0 in 2 of 32 lines")) == ("second", True)


def test_a_layer_that_has_nothing_of_the_right_one(case, tmp_path):
    path, weight, _ = lowered(case, tmp_path, "half")
    spoil(path, weight, lambda array: np.random.default_rng(0).normal(0, 0.1, array.shape))
    assert "differ: second.weight" in check(case, onnx=path, checks=["outputs"]).findings[0].message


def test_a_folded_norm_is_not_blamed(tmp_path):
    norm = nn.BatchNorm2d(8)
    norm.running_var.uniform_(0.6, 1.4)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), norm, nn.ReLU(), nn.Conv2d(8, 8, 3)).eval()
    case = Case(model, (torch.randn(2, 3, 12, 12),))
    path = statically(export(case, tmp_path / "m.onnx", "torchscript").path, case, "QDQ")
    assert {(layer.name, layer.fault) for layer in layers_of(case, path)} == {
        ("0", None),
        ("3", None),
    }


def test_beside_the_float32_file(case, tmp_path):
    path, _, _ = lowered(case, tmp_path, "QDQ")
    spoil(path, "/second/Add_output_0_scale", lambda scale: scale / 4)
    worst = layers_of(Case(tmp_path / "m.onnx", case.args), path)[0]
    assert (worst.name, worst.fault[:17]) == ("second", "a saturated range")


def test_the_text_the_page_and_the_bundle(case, tmp_path):
    path, _, _ = lowered(case, tmp_path, "QDQ")
    (right := tmp_path / "right.onnx").write_bytes(path.read_bytes())
    spoil(path, "/second/Add_output_0_scale", lambda scale: scale / 10)
    report = check(case, onnx=path, checks=["outputs"], bundles=tmp_path / "out")
    assert "layers  second: " in str(report)
    assert "test_layers.py" in report.findings[0].source
    report.save(stored := tmp_path / "r.json")
    assert Report.load(stored) == report
    assert main(["html", str(stored), "-o", str(tmp_path / "r.html")]) == 0
    assert "Noise by layer" in (tmp_path / "r.html").read_text()
    bundle = report.findings[0].diagnosis.bundle
    assert (main(["replay", bundle]), main(["replay", bundle, "--onnx", str(right)])) == (1, 0)


def test_a_factor_that_a_tool_has_moved_is_no_broken_layer(tmp_path):
    model = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 32)).eval()
    case, moved = Case(model, (torch.randn(4, 6, 32),)), copy.deepcopy(model)
    for tensor, factor in (
        (moved[0].weight, 1.3),
        (moved[0].bias, 1.3),
        (moved[2].weight, 1 / 1.3),
    ):
        tensor.data *= factor
    path = export(Case(moved, case.args), tmp_path / "m.onnx", "torchscript").path
    report = check(case, onnx=converted(path, "int8"), checks=["outputs"])
    assert report.ok, report
