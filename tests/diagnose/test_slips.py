import copy

import onnx
import pytest
import torch
from torch import nn

from harness import Case, verify
from tests.support import converted, module, new_errors

MEAN, STD = (torch.tensor(v)[:, None, None] for v in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))


def classifier():
    norm = nn.BatchNorm2d(6)
    norm.running_mean.normal_()
    layers = nn.Conv2d(3, 6, 3), norm, nn.Tanh(), nn.Flatten(), nn.Linear(6 * 6 * 8, 5)
    return nn.Sequential(*layers).eval()


class Around(nn.Module):
    def __init__(self, net, before=lambda x: x, after=lambda y: y):
        super().__init__()
        self.net, self.before, self.after = net, before, after

    def forward(self, x):
        return self.after(self.net(self.before(x)))


@pytest.fixture
def shipped(tmp_path):
    def ship(model, *args, **options):
        torch.onnx.export(model, args, path := tmp_path / "m.onnx", dynamo=False, **options)
        return path

    return ship


def first(case, path, **options):
    return new_errors(verify(case, onnx=path, providers=["cpu"], **options))[0]


@pytest.mark.parametrize(
    ("before", "cause", "words"),
    [
        (lambda x: x.flip(1), "channel-order", "channels reversed"),
        (lambda x: x / 255, "input-scale", "multiplied by 255"),
        (lambda x: x / 127.5, "input-scale", "multiplied by 127.5"),
        (lambda x: (x - MEAN) / STD, "input-normalisation", "ImageNet"),
        (lambda x: (x - 0.3) / 0.7, "input-normalisation", "by 0.7 and shifted by 0.3"),
        (lambda x: x * STD + MEAN, "input-normalisation", "is normalised with ImageNet"),
        (lambda x: x.flip(1) / 255, "channel-order", "255, and given with its channels reversed"),
    ],
)
def test_a_slip_before_the_model_is_named(shipped, before, cause, words):
    net, x = classifier(), torch.rand(2, 3, 8, 10)
    error = first(Case(net, x), shipped(Around(net, before).eval(), x))
    assert (error.cause, words in error.message) == (cause, True)
    assert "export again" not in error.message


def test_a_file_that_takes_its_channels_last(shipped):
    net, x = classifier(), torch.rand(2, 3, 8, 10)
    path = shipped(Around(net, lambda x: x.permute(0, 3, 1, 2)).eval(), x.permute(0, 2, 3, 1))
    assert first(Case(net, x), path).cause == "layout"


@pytest.mark.parametrize("precision", ["half", "quantized"])
def test_a_slip_is_named_under_rounding(shipped, precision):
    net, x = classifier(), torch.rand(2, 3, 8, 10)
    path = converted(shipped(Around(net, lambda x: x.flip(1)).eval(), x), precision)
    assert first(Case(net, x), path).cause == "channel-order"


@pytest.mark.parametrize("is_in_the_file", [True, False])
def test_a_softmax_on_one_side(shipped, is_in_the_file):
    net, x = classifier(), torch.rand(2, 3, 8, 10)
    sides = [net, Around(net, after=lambda y: y.softmax(-1)).eval()]
    error = first(Case(sides[not is_in_the_file], x), shipped(sides[is_in_the_file], x))
    assert error.cause == "output-activation"
    assert ("the file ends in a softmax" in error.message) == is_in_the_file


def test_swapped_ports(shipped):
    model, args = module(lambda self, a, b: (a - b, a / b.exp())), (torch.rand(4), torch.rand(4))
    case = Case(model, args, input_names=["a", "b"], output_names=["c", "d"])
    path = shipped(model, *args, input_names=["b", "a"], output_names=["c", "d"])
    assert first(case, path).cause == "swapped-inputs"
    path = shipped(model, *args, input_names=["a", "b"], output_names=["d", "c"])
    assert {f.cause for f in new_errors(verify(case, onnx=path))} == {"swapped-outputs"}


def test_training_mode_on_either_side(shipped):
    net, x = classifier(), torch.rand(4, 3, 8, 10)
    training = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    error = first(Case(net, x), shipped(copy.deepcopy(net), x, **training))
    assert (error.cause, "do not ask" in error.message) == ("training-mode", True)
    error = first(Case(copy.deepcopy(net).train(), x), shipped(net, x))
    assert (error.cause, "the model is in training" in error.message) == ("training-mode", True)


def test_stale_weights_are_listed(shipped):
    net, x = classifier(), torch.rand(2, 3, 8, 10)
    path = shipped(net, x)
    net[4].reset_parameters()
    error = first(Case(net, x), path)
    assert error.cause == "stale-weights"
    assert "2 of 4 differ: 4.weight, 4.bias" in error.message


@pytest.mark.parametrize(
    "damage", [lambda w: w.flip(0), lambda w: w * 1.1, lambda w: w * 0, lambda w: w.half().float()]
)
def test_a_damaged_weight_is_not_called_stale(shipped, damage):
    net, x = classifier(), torch.rand(2, 3, 8, 10)
    wrong = copy.deepcopy(net)
    wrong[4].weight.data = damage(wrong[4].weight.data)
    assert first(Case(net, x), shipped(wrong, x), precision="full").cause == "wrong-value"


def test_no_slip_is_named_if_another_fault_is_left(shipped):
    net, x = classifier(), torch.rand(2, 3, 8, 10)
    graph = onnx.load(path := shipped(Around(net, lambda x: x.flip(1)).eval(), x))
    next(node for node in graph.graph.node if node.op_type == "Tanh").op_type = "Softsign"
    onnx.save(graph, path)
    assert first(Case(net, x), path).cause == "wrong-value"


def test_an_input_that_only_avoids_a_fault_is_no_slip(shipped):
    x = torch.randn(4, 16)
    path = shipped(nn.LayerNorm(16, eps=1e-3).eval(), x)
    assert first(Case(nn.LayerNorm(16, eps=1e-12).eval(), x), path).cause == "wrong-value"


def test_code_that_runs_only_during_an_export():
    def forward(self, x):
        return x.exp() if torch.onnx.is_in_onnx_export() else x.exp() + 1

    (error,) = new_errors(verify(Case(module(forward), torch.rand(3)), "torchscript"))
    assert (error.cause, error.stage) == ("export-only-code", "capture")
    assert "is_in_onnx_export() at tests/diagnose/test_slips.py" in error.message


def test_a_branch_is_named_in_a_given_file(shipped):
    def forward(self, x):
        return x * 2 if x.sum() > 0 else x - 1

    model, x = module(forward), torch.rand(4)
    error = first(Case(model, x), shipped(model, x))
    assert (error.stage, "test_slips.py" in dict(error.rows)["branch"]) == ("capture", True)


def test_the_line_that_froze_a_size_is_named(shipped):
    def forward(self, x):
        return x.sum(0) / int(x.shape[0])

    model, x = module(forward), torch.rand(4, 2)
    error = first(Case(model, x), shipped(model, x, input_names=["x"], dynamic_axes={"x": [0]}))
    assert "int() at tests/diagnose/test_slips.py" in dict(error.rows)["frozen"]


def test_a_known_fault_may_name_a_slip(shipped, tmp_path):
    net, x = classifier(), torch.rand(2, 3, 8, 10)
    path = shipped(Around(net, lambda x: x.flip(1)).eval(), x)
    entry = (
        '[[fault]]\ncase = "net"\ncode = "value"\ncause = "channel-order"\nreason = "On purpose."'
    )
    (known := tmp_path / "known.toml").write_text(entry)
    assert verify(Case(net, x, name="net"), onnx=path, known_faults=known).ok


def test_an_example_that_was_made_up_is_not_called_given(shipped, tmp_path):
    x = torch.rand(3)
    old = shipped(module(lambda self, x: x.exp()), x).rename(tmp_path / "old.onnx")
    report = verify(Case(old), onnx=shipped(module(lambda self, x: x.sin()), x))
    assert "the default example" in str(report)
    assert "given" not in str(report) + "".join(r.reason or "" for r in report.results)
