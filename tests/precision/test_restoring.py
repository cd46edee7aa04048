"""Weights that a tool has joined, rescaled or adjusted, and faults that look like its work."""

import copy

import numpy as np
import pytest
import torch
from onnxruntime.quantization import QuantType
from torch import nn

from harness import Case
from harness.core.job import Job
from harness.precision.formats import Grid
from harness.precision.restoring import restore
from harness.reference.operands import Operands
from harness.runtime.registry import runtime_of
from harness.verdict.weights import as_stored
from tests.precision.lowering import case_of, change, dynamic, lowered, static
from tests.support import check, converted, impostor, module, result

CHANCE = np.random.default_rng(0)
QUERY, KEY, VALUE = WEIGHTS = CHANCE.normal(0, 0.1, (3, 48, 64)).astype("f")
ROWS, COLUMNS = (CHANCE.uniform(0.5, 2, shape).astype("f") for shape in ((48, 1), (1, 64)))


def in_steps(array, top=127):
    scale = np.abs(array).max(-1, keepdims=True) / top
    grid = Grid(scale, np.zeros((), "f"), np.dtype(np.int8))
    return grid.decoded(np.round(array / scale).astype(np.int8))


def in_half(array):
    return as_stored(array.astype(np.float16))


def restored(stored, numbers=()):
    operands = Operands([*zip("qkv", WEIGHTS, strict=True)], {*numbers})
    return restore({0: lambda: stored}, operands)[0]


@pytest.mark.parametrize("rounded", [in_steps, in_half])
@pytest.mark.parametrize(
    "array",
    [
        KEY,
        KEY.T,
        np.concatenate(WEIGHTS),
        np.concatenate([QUERY, KEY[:16], VALUE[:16]]).T,
        KEY[np.r_[:12, 36:48, 12:36]],
        KEY * np.float32(12**-0.5),
    ],
    ids=["plain", "transposed", "joined", "cut", "gates", "a constant folded"],
)
def test_the_very_numbers_come_back(array, rounded):
    found = restored(rounded(array), [12])
    np.testing.assert_allclose(found.values, array, 1e-6)
    assert found.doubt is None or not found.doubt.any()


@pytest.mark.parametrize("rounded", [in_steps, in_half])
@pytest.mark.parametrize("factors", [ROWS, COLUMNS, ROWS * COLUMNS, np.float32(1.003)])
def test_factors_are_kept_and_lie_within_their_doubt(factors, rounded):
    found = restored(stored := rounded(KEY * factors))
    assert found.fate == "scaled"
    assert (np.abs(found.values - KEY * factors) <= found.doubt + 1e-6).all()
    assert found.doubt.mean() < stored.error.mean()


@pytest.mark.parametrize(("steps", "fate"), [(0.3, "adjusted"), (1.5, "wrong")])
def test_a_quantizer_may_move_a_weight_by_a_step_and_no_more(steps, fate):
    moved = KEY + steps * np.abs(KEY).max(-1, keepdims=True) / 7 * CHANCE.normal(size=KEY.shape)
    stored = in_steps(moved.astype("f"), 7)
    assert restored(stored).fate in (fate, "unknown" * (fate == "wrong"))


@pytest.mark.parametrize(
    ("number", "stored"), [(32**-0.5, None), (2**0.5, None), (1e-12, 1e-7), (-3e38, -1e4)]
)
def test_a_constant_comes_back(number, stored):
    found = restored(in_half(np.array(stored or number)), [32, 1e-12, -3e38])
    assert (found.values, found.doubt) == (np.float32(number), None)


def test_a_constant_that_the_model_lacks_is_allowed_its_rounding_and_no_more(tmp_path):
    def net(*factors):
        def forward(self, x):
            return self.linear(x) * factors[0] * factors[-1] ** (len(factors) - 1)

        return module(forward, linear=linear)

    linear = nn.Linear(16, 16)
    case = Case(net(0.37, 0.91), torch.randn(4, 16))
    for factor, is_right in ((0.37 * 0.91, True), (0.37 * 0.92, False)):
        path = converted(impostor(case, net(factor), tmp_path), "half")
        assert check(case, onnx=path, diagnose=False).ok == is_right


@pytest.mark.parametrize("is_right", [True, False])
def test_activations_that_are_smoothed_into_the_weights(is_right, tmp_path):
    model = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 48), nn.GELU()).eval()
    case, smooth = Case(model, torch.randn(4, 64)), copy.deepcopy(model)
    smooth[0].weight.data /= torch.from_numpy(COLUMNS[0])
    smooth[1].weight.data *= torch.from_numpy(COLUMNS)
    smooth[0].eps *= 1 if is_right else 1000
    dynamic(path := impostor(case, smooth, tmp_path), case)
    assert check(case, onnx=path, diagnose=False).ok == is_right


def test_weights_that_are_not_the_models_leave_the_question_open(tmp_path):
    model = nn.Sequential(nn.Linear(32, 32, bias=False), nn.Linear(32, 32)).eval()
    case, turned = Case(model, torch.randn(4, 32)), copy.deepcopy(model)
    rotation = torch.linalg.qr(torch.randn(32, 32)).Q
    turned[0].weight.data, turned[1].weight.data = (
        rotation @ model[0].weight,
        model[1].weight @ rotation.T,
    )
    dynamic(path := impostor(case, turned, tmp_path), case)
    report = check(case, onnx=path)
    assert (report.ok, [finding.cause for finding in report.findings]) == (True, ["not-answered"])


@pytest.mark.parametrize("name", ["mlp.2.bias", "words.weight"])
def test_a_tensor_that_is_zeroed_before_it_is_quantized(name, tmp_path):
    case = case_of("encoder")
    (wrong := copy.deepcopy(case.model)).state_dict()[name][:32].zero_()
    path = lowered(case, tmp_path, "QDQ by channel", wrong)
    assert not check(case, onnx=path, diagnose=False).ok


def test_an_approximation_can_be_accepted_and_a_larger_fault_cannot(tmp_path):
    case = case_of("encoder")
    (other := copy.deepcopy(case.model)).mlp[1].approximate = "tanh"
    path = lowered(case, tmp_path, "dynamic", other)
    rows = check(case, onnx=path, diagnose=False).findings[0].rows
    assert "smaller than the file's rounding" in dict(rows)["size"]
    assert check(case, onnx=path, approximate=True, examples=12).ok
    other.mlp[1] = nn.ReLU()
    assert not check(case, onnx=lowered(case, tmp_path, "dynamic", other), approximate=True).ok


@pytest.mark.parametrize(("own", "file"), [(nn.ReLU6, nn.ReLU), (nn.Identity, nn.ReLU)])
def test_a_clamp_that_only_the_range_has(own, file, tmp_path):
    layers = nn.Linear(16, 32), nn.Linear(32, 16)
    layers[0].weight.data *= 8
    case = Case(nn.Sequential(layers[0], own(), layers[1]).eval(), torch.randn(8, 16))
    for middle in (own, file):
        static(
            path := impostor(case, nn.Sequential(layers[0], middle(), layers[1]), tmp_path), case
        )
        assert check(case, onnx=path, diagnose=False).ok == (middle is own)


def test_a_range_from_the_wrong_data_is_an_error(tmp_path):
    case = case_of("pictures")
    path = change(lowered(case, tmp_path, "QDQ"), "image_scale", lambda scale: scale / 10)
    report = check(case, onnx=path)
    assert "it is the same function" in result(report, "outputs").reason
    assert "times what its bit widths predict" in str(report)
    assert report.findings[0].diagnosis.layers


def test_rounding_that_ruins_the_result_is_an_error_though_it_is_predicted(tmp_path):
    model = module(
        lambda self, x: self.linear(x + 3000) - self.linear(x * 0 + 3000), linear=nn.Linear(32, 32)
    )
    case = Case(model, torch.randn(4, 32))
    dynamic(path := impostor(case, model, tmp_path), case)
    assert "leaves little of the result" in str(check(case, onnx=path, diagnose=False))


def test_sums_that_saturate_are_the_cpus_matter(tmp_path):
    case = Case(nn.Linear(64, 64).eval(), torch.randn(8, 64))
    path = impostor(case, case.model, tmp_path)
    dynamic(path, case, weight_type=QuantType.QInt8)
    report = check(case, onnx=path, examples=12)
    assert report.ok, report
    assert [f.cause for f in report.findings] == ["saturated-sums"] * runtime_of(Job()).saturates()
