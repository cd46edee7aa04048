"""`fix` with `precision`, and the user's own metric."""

import onnx
import pytest
import torch
from torch import nn

from harness import Case, UsageError, export, fix, verify
from harness.cli import main
from tests.precision.test_real_half import norm_case
from tests.support import EXPORTERS, check, errors, impostor, module, result

QUICK = {"providers": ["cpu"], "examples": 16, "exporter": "torchscript"}


def operators(path, names):
    return {node.op_type for node in onnx.load(path).graph.node if node.name in names}


def with_one_touchy_layer():
    """Its weights have one huge entry in each channel, for an input that is always zero."""
    layers = [nn.Linear(64, 64) for _ in range(4)]
    layers[1].weight.data[0] = layers[1].bias.data[0] = 0
    layers[2].weight.data[:, 0] = 12
    samples = [torch.randn(2, 5, 64) for _ in range(3)]
    return Case(nn.Sequential(*layers).eval(), (torch.randn(2, 5, 64),), samples=samples)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_what_overflows_stays_in_float32(exporter, tmp_path):
    case = norm_case(900)
    found = fix(case, tmp_path / "half.onnx", precision="half", **QUICK | {"exporter": exporter})
    assert found.ok, found
    assert (
        {"Mul", "ReduceMean"}
        <= operators(found.path, found.kept)
        <= {"Mul", "ReduceMean", "Add", "Sqrt"}
    )
    onnx.checker.check_model(found.path, full_check=True)
    assert f"keep {len(found.kept)} of" in found.steps[-1].remedy
    report = verify(case, onnx=found.path, providers=["cpu"], seed=5)
    assert report.ok, report
    assert result(report, "outputs").precision == "half"


def test_only_the_layer_that_matters_is_not_quantized(tmp_path):
    case, strict = with_one_touchy_layer(), {"thresholds": {"snr": 25}}
    found = fix(case, tmp_path / "int8.onnx", precision="quantized", **QUICK | strict)
    assert found.kept == ("/2/MatMul",), found
    assert 0.4 < found.size < 0.6
    assert found.size == found.path.stat().st_size / (
        found.path.stat().st_size - found.steps[0].bytes
    )
    assert result(found.report, "outputs").similarity[0].snr >= 25


def test_convolutions_are_calibrated_on_the_samples(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 3)).eval()
    case = Case(model, (torch.randn(1, 3, 8, 8) / 8,), samples=[torch.randn(1, 3, 8, 8)])
    found = fix(case, tmp_path / "int8.onnx", precision="quantized", **QUICK)
    assert found.ok, found
    graph = onnx.load(found.path).graph
    scale = next(
        tensor for tensor in graph.initializer if tensor.name == f"{graph.input[0].name}_scale"
    )
    span = float(case.samples[0].max() - case.samples[0].min())
    assert onnx.numpy_helper.to_array(scale) == pytest.approx(span / 255)


@pytest.mark.nightly
def test_thresholds_that_only_float32_meets_write_nothing(tmp_path):
    strict = {"thresholds": {"snr": 100}}
    found = fix(
        with_one_touchy_layer(), tmp_path / "m.onnx", precision="quantized", **QUICK | strict
    )
    assert not found.ok
    assert "0 nodes in float32: " in str(found)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.nightly
def test_from_a_float32_file_with_no_code(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    before = export(norm_case(900), "m.onnx", "torchscript").path.read_bytes()
    assert main(["fix", "m.onnx", "half.onnx", "--precision", "half", "--no-isolate"]) == 0
    assert "of the float32 file" in capsys.readouterr().out
    assert (tmp_path / "m.onnx").read_bytes() == before
    assert main(["fix", "half.onnx", "again.onnx", "--precision", "half", "--no-isolate"]) == 2
    assert "half already" in capsys.readouterr().err


def classifier():
    model = nn.Linear(8, 4).eval()
    samples = [torch.randn(25, 8) for _ in range(4)]
    labels = [model(x).argmax(-1) for x in samples]

    def accuracy(outputs):
        pairs = zip(outputs, labels, strict=True)
        return (
            torch.cat([found["logits"].argmax(-1) == right for found, right in pairs])
            .float()
            .mean()
        )

    return Case(model, (torch.randn(25, 8),), samples=samples, output_names=["logits"]), accuracy


def test_a_metric_fails_a_file_that_the_thresholds_pass(tmp_path):
    case, accuracy = classifier()
    shifted = module(lambda self, x: self.linear(x) + x[:, :4] / 8, linear=case.model)
    options = {"onnx": impostor(case, shifted, tmp_path), "precision": "quantized"}
    assert check(case, **options).ok
    report = check(case, metric=accuracy, max_drop=0.01, **options)
    assert errors(report) == [("value", "metric")]
    assert "accuracy is 1 in PyTorch and 0." in str(report)
    assert check(case, metric=accuracy, max_drop=0.5, **options).ok
    assert not check(case, metric=lambda found: 1 - accuracy(found), max_rise=0.01, **options).ok


@pytest.mark.nightly
def test_fix_keeps_what_the_metric_needs(tmp_path):
    case = with_one_touchy_layer()
    right = [case.model(x).detach() for x in case.samples]

    def error(outputs):
        return max(
            (found["output"] - y).abs().max() for found, y in zip(outputs, right, strict=True)
        )

    loose = {"thresholds": {"snr": 0, "cosine": 0, "top_k": 0}, "precision": "quantized"}
    found = fix(case, tmp_path / "m.onnx", metric=error, max_rise=0.02, **QUICK | loose)
    assert found.kept == ("/2/MatMul",), found


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metric": len}, "goes with max_drop"),
        ({"max_drop": 0.1}, "goes with max_drop"),
        ({"metric": len, "max_drop": -1}, "from 0 up"),
        ({"metric": lambda found: found[9], "max_drop": 0}, "fails on the model's outputs"),
        ({"metric": lambda found: float("nan"), "max_drop": 0}, "gives nan"),
    ],
)
def test_a_bad_metric(options, cause):
    with pytest.raises(UsageError, match=cause):
        check(classifier()[0], exporter="torchscript", **options)


def test_a_metric_needs_samples():
    with pytest.raises(UsageError, match="samples"):
        check(norm_case(1), metric=len, max_drop=0)
