"""A stored tensor that is nearly one of the model's weights, where no input reaches the change."""

import copy

import onnx
import pytest
import torch
from torch import nn

from harness import Case, export
from tests.support import EXPORTERS, check, converted, impostor, module, rename, result


def changed(model, name, index, change):
    other = copy.deepcopy(model)
    values = other.state_dict()[name]
    values[index] = change(values[index])
    return other


def anonymous(path):
    model = onnx.load(path)
    rename(model.graph, {t.name: f"const_{n}" for n, t in enumerate(model.graph.initializer)})
    onnx.save(model, path)
    return path


def altered(report):
    found = (f for f in report.findings if f.cause == "altered-weight")
    return [(f.subject, f.severity, dict(f.rows)["rows"]) for f in found]


@pytest.mark.parametrize("precision", ["full", "half", "int8"])
@pytest.mark.parametrize("change", [torch.zeros_like, torch.neg, lambda row: row.roll(1)])
def test_one_row_of_a_renamed_table(tmp_path, precision, change):
    model = nn.Sequential(nn.Embedding(5000, 32), nn.Linear(32, 16)).eval()
    case = Case(model, torch.randint(100, (2, 6)))

    def judged(other):
        path = impostor(case, other, tmp_path)
        return check(
            case, onnx=anonymous(path if precision == "full" else converted(path, precision))
        )

    right = judged(model)
    assert right.ok
    assert result(right, "outputs").coverage.matched == 1
    wrong = judged(changed(model, "0.weight", 4321, change))
    assert altered(wrong) == [("0.weight", "error", "at index 4321 of axis 0, whose size is 5,000")]
    assert result(wrong, "outputs").status == "passed"


def experts():
    def forward(self, x):
        chosen = self.router(x).argmax(-1, keepdim=True)
        return sum((chosen == n) * expert(x) for n, expert in enumerate(self.experts))

    model = module(
        forward, router=nn.Linear(8, 4), experts=nn.ModuleList(nn.Linear(8, 6) for _ in range(4))
    )
    model.router.bias.data[3] = -1e4
    return model


@pytest.mark.parametrize("change", [torch.neg, lambda w: w + 0.01 * torch.randn_like(w)])
def test_a_transposed_expert_that_is_never_chosen(tmp_path, change):
    case = Case(model := experts(), torch.randn(1, 3, 8))
    wrong = impostor(case, changed(model, "experts.3.weight", ..., change), tmp_path)
    assert [subject for subject, *_ in altered(check(case, onnx=wrong))] == ["experts.3.weight"]


def convnet():
    norm = nn.BatchNorm2d(12)
    for values in (norm.weight.data, norm.running_var):
        values.uniform_(0.7, 1.3)
    norm.bias.data[5] = -100
    model = nn.Sequential(nn.Conv2d(3, 12, 3), norm, nn.ReLU(), nn.Conv2d(12, 4, 1)).eval()
    model[0].weight.data[7] *= 1e-26  # as training leaves a dead channel
    return model


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_folded_norm_is_no_fault_and_hides_none(tmp_path, exporter):
    case = Case(model := convnet(), torch.randn(1, 3, 8, 8))
    assert check(case, exporter=exporter).ok
    other = changed(model, "0.weight", 5, lambda filter: filter.flip(-1))
    report = check(case, onnx=impostor(case, other, tmp_path, exporter=exporter))
    assert altered(report) == [("0.weight", "error", "at index 5 of axis 0, whose size is 12")]


@pytest.mark.parametrize(
    "combine",
    [
        lambda self: self.base * 1.02,
        lambda self: self.base * (torch.arange(24) % 11 > 0)[:, None],
        lambda self: self.base + self.down @ self.up * 0.002,
    ],
    ids=["scaled", "pruned", "merged adapter"],
)
def test_a_weight_that_the_model_computes_may_be_folded(tmp_path, combine):
    shapes = {"base": (24, 16), "down": (24, 2), "up": (2, 16)}
    weights = {name: nn.Parameter(torch.randn(shape)) for name, shape in shapes.items()}
    case = Case(module(lambda self, x: x @ combine(self), **weights), torch.randn(4, 24))
    path = export(case, tmp_path / "m.onnx", exporter="torchscript").path
    check(case, onnx=converted(path, "optimised")).assert_ok()


def test_the_exporters_zeros_are_not_an_unused_weight():
    def forward(self, x):
        return torch.nn.functional.group_norm(x, 4, self.norm.weight, self.norm.bias)

    model = module(forward, norm=torch.nn.GroupNorm(4, 8), spare=torch.nn.Linear(3, 4))
    assert check(Case(model, torch.randn(2, 8, 3)), checks=["names"]).ok


def test_the_reordered_gates_of_a_recurrent_layer_are_no_change():
    torch.manual_seed(0)
    model = module(lambda self, x: self.rnn(x)[0], rnn=nn.GRU(3, 5))
    assert altered(check(Case(model, torch.randn(4, 2, 3)))) == []


def test_a_quantizer_may_correct_a_bias(tmp_path):
    case = Case(nn.Linear(32, 64).eval(), torch.randn(4, 32))
    other = changed(case.model, "bias", ..., lambda bias: bias + torch.randn(64) * bias.std() / 50)
    assert check(case, onnx=converted(impostor(case, other, tmp_path), "int8")).ok
