"""Differences that PyTorch has with itself are no faults, and they excuse nothing else."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from harness import Case, verify
from harness.reference.trials import Reference
from tests.support import check, errors, impostor, module, result


def judged(right, other, example, folder, **options):
    case = Case(module(right), example)
    return verify(case, onnx=impostor(case, other, folder), providers=["cpu"], **options)


@pytest.mark.parametrize(
    ("right", "other"),
    [
        pytest.param(
            lambda x: (x / 7 * 7).floor(), lambda x: (x * (1 / 7) * 7).floor(), id="floor"
        ),
        pytest.param(
            lambda x: x * 0.1 * 10 > 3, lambda x: x * 0.1 / 0.1 > 3 - 3e-7, id="threshold"
        ),
        pytest.param(
            lambda x: torch.stack([x.exp(), (x / 2).exp() ** 2]).argmax(0),
            lambda x: torch.stack([x.exp(), (x / 4).exp() ** 4]).argmax(0),
            id="argmax",
        ),
        pytest.param(lambda x: (x * 0.3 + 1000) - 1000, lambda x: x * 0.3, id="cancellation"),
        pytest.param(lambda x: x[x * 0.1 * 10 >= 3], lambda x: x[x * 0.1 > 0.3], id="selection"),
    ],
)
def test_rounding_beside_a_jump_is_excused_and_counted(tmp_path, right, other):
    example = torch.randn(4, 8)
    report = judged(lambda self, x: right(x), lambda self, x: other(x), example, tmp_path)
    assert errors(report) == []
    assert result(report, "generated").excused > 0


def test_the_order_of_ties_in_an_unstable_sort_is_free(tmp_path):
    def last_first(self, x):
        return 11 - x.flip(0).topk(3).indices

    example = torch.tensor([1.0, 2, 2, 0, 2, 2, 1, 2, 0, 2, 2, 1])
    report = judged(lambda self, x: x.topk(3).indices, last_first, example, tmp_path)
    assert errors(report) == []
    assert result(report, "outputs").excused > 0


def test_the_order_of_ties_is_not_free_where_pytorch_promises_one(tmp_path):
    def last(self, x):
        return 5 - x.flip(0).argmax()

    report = judged(lambda self, x: x.argmax(), last, torch.randn(6), tmp_path)
    assert errors(report) == [("value", "output")]


def test_a_tie_excuses_only_its_own_elements(tmp_path):
    def right(self, x):
        return torch.cat([x.topk(2).indices, x.argmin()[None]])

    def wrong(self, x):
        return torch.cat([x.topk(2).indices, x.argmin()[None] + 1])

    report = judged(right, wrong, torch.tensor([2.0, 2, 2, 0]), tmp_path, examples=0)
    assert "differs in 1 of 3 elements" in report.findings[0].message


def test_either_write_to_one_place_may_win(tmp_path):
    def write(order):
        return lambda self, x, at: torch.zeros(4).scatter(0, order(at), order(x))

    example = torch.randn(4), torch.tensor([2, 0, 3, 1])
    report = judged(write(lambda t: t), write(lambda t: t.flip(0)), example, tmp_path)
    assert errors(report) == []
    assert result(report, "generated").excused > 0


def test_a_float_that_the_integer_type_cannot_hold_may_become_anything(tmp_path):
    def clamped(self, x):
        return (x * 255).clamp(0, 255).to(torch.uint8)

    report = judged(lambda self, x: (x * 255).to(torch.uint8), clamped, torch.rand(8), tmp_path)
    assert errors(report) == []


def test_a_fault_at_an_exact_value_is_not_excused(tmp_path):
    def half_up(self, x):
        return (x + 0.5).floor()

    report = judged(lambda self, x: x.round(), half_up, torch.randn(8), tmp_path)
    assert errors(report) == [("value", "output")]


def test_an_input_outside_the_models_domain_is_only_a_warning(tmp_path):
    def right(self, x):
        return x.log().argmax(1), x.sqrt()

    def other(self, x):
        return x.argmax(1), x.abs().sqrt()

    report = judged(right, other, torch.rand(3, 5) + 0.1, tmp_path)
    assert report.ok
    assert "PyTorch itself computes NaN" in "".join(f.message for f in report.findings)


def test_offsets_stay_sorted_and_ids_valid():
    seen = []

    def forward(self, ids, offsets):
        seen.append(offsets.tolist())
        return functional.embedding_bag(ids, self.table, offsets, include_last_offset=True)

    model = module(forward, table=nn.Parameter(torch.randn(9, 3)))
    case = Case(model, (torch.tensor([3, 1, 8, 2, 2, 5]), torch.tensor([0, 2, 4, 6])))
    assert check(case, exporter="torchscript", examples=None).ok
    assert len(set(map(tuple, seen))) > 5
    assert all(offsets == sorted(offsets) and offsets[-1] == 6 for offsets in seen)


def test_a_cache_that_an_earlier_input_grew_is_no_fault():
    def forward(self, x):
        if len(x) > len(self.table):
            self.table = torch.arange(len(x)) * 0.5  # unlike the start of the first table
            return x + torch.arange(len(x))
        return x + self.table[: len(x)]

    def export(model, args, kwargs, path):
        plain = module(lambda self, x: x + torch.arange(x.shape[0]))
        axes = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
        torch.onnx.export(plain, args, path, dynamo=False, **axes)

    model = module(forward, table=torch.arange(16.0))
    case = Case(model, torch.randn(4), dynamic_shapes=({0: "n"},))
    assert check(case, exporter=export, examples=None).ok


def test_a_step_that_only_float64_crosses_does_not_widen_the_allowance(tmp_path):
    def buckets(self, n):
        return self.table((torch.log(n.float() / 8) / math.log(16) * 8).long())

    case = Case(module(buckets, table=nn.Embedding(32, 4)), torch.tensor([16, 32, 64, 128]))
    expected = Reference(case, seed=0).trials[0].steps[0]
    assert all(values.noise.max() < 1e-6 for values in expected.values())


def test_an_output_that_is_wholly_excused_is_a_warning(tmp_path):
    def above(compare):
        return lambda self, x: compare(x, 0.35).float()

    report = judged(above(torch.gt), above(torch.ge), torch.full((6,), 0.35), tmp_path, examples=0)
    assert [(f.severity, f.cause) for f in report.findings] == [
        ("warning", "weak-evidence"),
        ("warning", "no-evidence"),
    ]
    assert not report.ok


@pytest.mark.parametrize("function", [torch.softmax, torch.log_softmax])
def test_a_result_that_is_float64_by_its_dtype_argument_has_the_digits_of_float32(function):
    model = module(lambda self, x: function(x, 0, dtype=torch.float64))
    verify(Case(model, torch.randn(5) * 5), providers=["cpu"]).assert_ok()


def test_a_fourier_transform_is_accurate_to_a_share_of_its_peak(tmp_path):
    case = Case(module(lambda self, x: torch.fft.irfftn(x)), torch.randn(31) * 5)
    verify(case, providers=["cpu"]).assert_ok()
    wrong = impostor(case, lambda self, x: torch.fft.irfftn(x) * 1.001, tmp_path, exporter="dynamo")
    assert not verify(case, onnx=wrong, providers=["cpu"], examples=0).ok


@pytest.mark.filterwarnings("ignore")
def test_a_quantized_model_may_round_a_few_ties_the_other_way(tmp_path):
    stubs = torch.ao.quantization
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Conv2d(8, 4, 3)
    net = torch.nn.Sequential(stubs.QuantStub(), *layers, stubs.DeQuantStub())
    net.qconfig = stubs.get_default_qat_qconfig(torch.backends.quantized.engine)
    (net := stubs.prepare_qat(net))(torch.rand(8, 3, 16, 16))
    case = Case(stubs.convert(net.eval()), torch.rand(1, 3, 16, 16))
    verify(case, exporter="torchscript", providers=["cpu"]).assert_ok()
    step = float(case.model[3].scale)
    wrong = impostor(case, module(lambda self, x: self.net(x) + step, net=case.model), tmp_path)
    assert not verify(case, onnx=wrong, providers=["cpu"], examples=0).ok


def test_a_model_may_take_a_gradient(tmp_path):
    def forces(sign):
        def forward(self, x):
            x = x.requires_grad_()
            return sign * torch.autograd.grad((x * x * x).sum(), x, create_graph=True)[0]

        return forward

    case = Case(module(forces(-1)), torch.randn(4, 3))
    assert verify(case, onnx=impostor(case, lambda self, x: -3 * x * x, tmp_path)).ok
    assert not verify(case, onnx=impostor(case, lambda self, x: 3 * x * x, tmp_path)).ok
