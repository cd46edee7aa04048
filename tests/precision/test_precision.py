"""Half and quantized files get their own measure, and no other file does."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from harness import Case, Report, UsageError, export, verify
from harness.core.scores import THRESHOLDS
from harness.verdict.similarity import of_floats
from tests.support import check, codes, converted, errors, impostor, module, read, result, write
from tests.support import planted as plant_in


@pytest.fixture
def case():
    model = nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 24)).eval()
    return Case(model, torch.randn(4, 32), dynamic_shapes=({0: "batch"},))


def halved(case, folder):
    half = Case(
        copy.deepcopy(case.model).half(), case.args[0].half(), dynamic_shapes=case.dynamic_shapes
    )
    return export(half, folder / "half.onnx", "torchscript").path


def quantized(case, folder, plant=lambda graph: None):
    from onnxruntime.quantization import quantize_dynamic

    source = plant_in(case, folder, plant, exporter="torchscript")
    quantize_dynamic(source, folder / "int8.onnx", reduce_range=True)  # or some CPUs saturate
    return folder / "int8.onnx"


def test_a_half_file_passes_by_a_stated_measure(case, tmp_path):
    report = check(case, onnx=halved(case, tmp_path), examples=8)
    outputs = result(report, "outputs")
    assert report.ok
    assert (outputs.precision, outputs.similarity[0].snr > 50) == ("half", True)
    assert "checked as half: output has cosine 1.0000" in outputs.reason
    assert "depends on its batch" not in outputs.reason
    report.save(tmp_path / "report.json")
    assert Report.load(tmp_path / "report.json").results == report.results
    assert codes(check(case, onnx=tmp_path / "half.onnx", precision="full")) == {"dtype"}


def test_a_quantized_file_passes_and_its_dependence_on_the_batch_is_told(case, tmp_path):
    path = quantized(case, tmp_path)
    report = check(case, onnx=path)
    assert report.ok
    assert 0.99 < result(report, "outputs").similarity[0].cosine < 1
    assert "a row's result depends on its batch" in result(report, "outputs").reason
    tight = check(case, onnx=path, thresholds={"snr": 60})
    assert "the least allowed is signal-to-noise 60.0 dB" in str(tight)


def test_a_wrong_quantized_file_fails(case, tmp_path):
    def plant(graph):
        write(graph, "2.weight", read(graph, "2.weight")[::-1])

    assert codes(check(case, onnx=quantized(case, tmp_path, plant))) == {"value"}


def test_a_row_that_its_batch_ruins_is_an_error(tmp_path):
    rows = torch.randn(3, 32)
    case = Case(module(lambda self, x: x * 1), rows - rows.mean(0), dynamic_axes={"x": [0]})
    centred = Case(module(lambda self, x: x - x.mean(0)), case.args, dynamic_axes={"x": [0]})
    path = export(centred, tmp_path / "m.onnx", "torchscript").path
    alone = Case(case.model, case.args, dynamic_shapes=({0: torch.export.Dim("n", max=3)},))
    report = check(alone, onnx=path, precision="quantized", examples=10)
    assert codes(report) == {"value"}


def test_a_file_whose_rounding_cannot_be_told_is_held_to_thresholds_and_says_so(case, tmp_path):
    report = check(case, onnx=impostor(case, case.model, tmp_path), precision="quantized")
    assert report.ok
    assert "not-answered" in {finding.cause for finding in report.findings}
    assert "the least allowed is cosine 0.9500" in result(report, "outputs").reason


def test_float32_weights_never_get_the_loose_measure(case, tmp_path):
    rounded = copy.deepcopy(case.model).half().float()
    cast = module(lambda self, x: self.inner(x).half().float(), inner=case.model)
    for wrong in (rounded, cast):
        report = check(case, onnx=impostor(case, wrong, tmp_path), diagnose=False)
        assert (codes(report), result(report, "outputs").precision) == ({"value"}, None)


def test_a_model_in_half_precision_is_held_to_its_own_results(case, tmp_path):
    path = halved(case, tmp_path)
    report = check(Case(case.model.half(), case.args[0].half()), onnx=path)
    assert (report.ok, result(report, "outputs").precision) == (True, None)


def test_scalars_labels_masks_and_overflow(tmp_path):
    def forward(self, x):
        return x.abs().sum(), x.argmax(-1), x.masked_fill(x < -1, -1e9), x * self.gain

    case = Case(module(forward, gain=1.0), torch.randn(4, 16))
    assert check(case, exporter="torchscript", precision="half").ok
    wrong = impostor(case, module(forward, gain=float("inf")), tmp_path)
    assert errors(check(case, onnx=wrong, precision="half")) == [("value", "output.3")]


def test_each_figure_catches_what_the_others_miss():
    rng, least = np.random.default_rng(0), THRESHOLDS["quantized"]
    logits, counts = rng.normal(size=(8, 100)), np.ones((8, 100), bool)
    scaled = of_floats(logits, logits * 2, counts)
    assert (round(scaled.cosine, 3), round(scaled.snr, 1), scaled.meets(least)) == (1, 0, False)
    offsets = np.array([[100], [-100]] * 4)
    shuffled = of_floats(logits + offsets, logits[:, ::-1] + offsets, counts)
    assert (shuffled.cosine > 0.999, shuffled.snr > 30, shuffled.meets(least)) == (
        True,
        True,
        False,
    )
    one_bad_row = np.concatenate([logits[:7], -logits[7:]])
    assert of_floats(logits, one_bad_row, counts).cosine == pytest.approx(-1, abs=0.01)


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"precision": "quantised"}, "Did you mean 'quantized'"),
        ({"thresholds": {"cosin": 0.9}}, "Did you mean 'cosine'"),
        ({"thresholds": {"cosine": 98}}, "from 0 to 1"),
    ],
)
def test_bad_measures(case, options, match):
    with pytest.raises(UsageError, match=match):
        check(case, **options)


@pytest.mark.parametrize("precision", ["int8", "half"])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_near_tie_in_a_threshold_or_a_router_is_no_error(tmp_path, precision, seed):
    def forward(self, x):
        weights, picks = self.router(x).softmax(-1).topk(2)
        results = self.experts(x).unflatten(-1, (8, 32))
        chosen = results.gather(1, picks[..., None].expand(-1, -1, 32))
        return (chosen * weights[..., None]).sum(1), self.score(x).sigmoid() > 0.5

    layers = {"router": 8, "experts": 256, "score": 1}
    model = module(forward, **{name: nn.Linear(32, width) for name, width in layers.items()})
    case = Case(model, torch.randn(4, 32), dynamic_shapes=({0: "rows"},))
    file = converted(export(case, tmp_path / "m.onnx", exporter="torchscript").path, precision)
    # Among so many rows, some are as near a tie as can be.
    many = Case(
        model, case.args, dynamic_shapes=case.dynamic_shapes, samples=[torch.randn(3000, 32)]
    )
    halves = [(row[None] * 4).round() / 2 for row in torch.randn(40, 32)]
    for one in (many, Case(model, case.args, dynamic_shapes=case.dynamic_shapes, samples=halves)):
        verify(one, onnx=file, providers=["cpu"], seed=seed, diagnose=False).assert_ok()


def test_a_tie_that_only_the_rounding_of_a_weight_turns(tmp_path):
    """The CPU provider keeps the digits that tell the two apart, and real half would not."""
    linear = nn.Linear(2, 2, bias=False)
    linear.weight.data = torch.tensor([[1.0004, 0], [1, 2e-4]])
    case = Case(module(lambda self, x: self.linear(x).argmax(-1), linear=linear), torch.ones(1, 2))
    report = check(case, onnx=converted(impostor(case, case.model, tmp_path), "half"))
    assert report.ok, report
    assert "bit width" in result(report, "outputs").explained_by


def test_the_users_bar_is_for_real_inputs(case, tmp_path):
    path = halved(case, tmp_path)
    given = result(check(case, onnx=path), "outputs").similarity[0].snr
    report = check(case, onnx=path, examples=30, thresholds={"snr": given - 0.01})
    assert (report.ok, report.findings) == (True, [])
    assert not check(case, onnx=path, thresholds={"snr": given + 0.5}).ok


def test_a_narrow_miss_that_rounding_does_not_explain_is_an_error(case, tmp_path):
    def forward(self, x):
        y = self.inner(x)
        return y + 0.04 * y.flip(-1) * (x.min() >= 0)

    wrong = Case(module(forward, inner=case.model), case.args, dynamic_shapes=case.dynamic_shapes)
    path = converted(export(wrong, tmp_path / "m.onnx", "torchscript").path, "half")
    report = check(case, onnx=path, examples=60, diagnose=False)
    assert not result(report, "outputs").findings
    assert errors(report) == [("value", "output")]


@pytest.mark.parametrize("is_sound", [True, False])
def test_an_input_on_which_the_model_amplifies_rounding_is_silent(case, is_sound, tmp_path):
    def forward(self, x):
        y, is_positive = self.inner(x), x.min() >= 0
        return torch.where(is_positive, (y * self.gain).sin() * self.sign, y)

    # Only the sound file's model amplifies rounding, and only on positive inputs.
    gain = 2000.0 if is_sound else 1.0
    model, exported = (
        Case(module(forward, inner=case.model, gain=gain, sign=sign), case.args)
        for sign in (1.0, 1.0 if is_sound else -1.0)
    )
    path = converted(export(exported, tmp_path / "m.onnx", "torchscript").path, "half")
    report = check(model, onnx=path, examples=40, diagnose=False)
    assert (report.ok, any(f.code == "value" for f in report.findings)) == (is_sound, not is_sound)


def test_a_dead_channel_is_no_local_fault(tmp_path):
    norm = nn.LayerNorm(32)
    norm.weight.data[5] = 1e-32
    case = Case(nn.Sequential(nn.Linear(8, 32), norm).eval(), (torch.randn(6, 8),))
    path = export(case, tmp_path / "m.onnx", "torchscript").path
    assert check(Case(path, case.args), onnx=converted(path, "half")).ok
