"""Models with a function that closes over `self`, which `copy.deepcopy` does not follow."""

import copy
import functools
import random
import weakref
from contextlib import suppress
from pathlib import Path

import onnxruntime
import pytest
import torch
from torch import nn

from harness import Case, UsageError, export, fix, verify


class Tapped(nn.Module):
    """Returns an inner result, as a feature extractor does."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))

        def keep(module, inputs, output):
            self.features = output

        self.body[1].register_forward_hook(keep)

    def forward(self, x):
        self.features = torch.zeros(3, 4)
        self.body(x)
        return self.features


class WithLambda(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)
        self.block = lambda x: self.norm(x).relu()

    def forward(self, x):
        return self.block(x)


class WithBoundMethod(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))
        add = self.add
        self.step = lambda x: add(x)

    def add(self, x):
        return x + self.total.add_(x.sum(0))

    def forward(self, x):
        return self.step(x)


def assert_left_alone(model):
    before = copy.deepcopy(model.state_dict())
    with suppress(UsageError):
        verify(Case(model, (torch.randn(3, 4),)), examples=2, diagnose=False)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_fix_writes_no_constant_file_for_a_hook(tmp_path, run_file):
    """`fix` a model whose hook stores its result."""
    model, x, path = Tapped().eval(), torch.randn(3, 4), tmp_path / "model.onnx"
    with suppress(UsageError):
        fix(Case(model, (x,)), path, examples=4, search_seconds=30)
    if path.exists():
        other = torch.randn(3, 4)
        torch.testing.assert_close(run_file(path, other), model.body[:2](other).detach())


def test_a_lambda_attribute_does_not_reach_the_users_model():
    """Verify a model whose lambda calls its norm."""
    assert_left_alone(WithLambda())


def test_a_bound_method_in_a_closure_does_not_reach_the_users_model():
    """Verify a model that keeps its method in a closure."""
    assert_left_alone(WithBoundMethod().eval())


def with_a_hook(model, layer, name):
    """The hook's result is stored on the model, and that is what goes on."""
    layer.register_forward_hook(lambda _, inputs, output: setattr(model, name, output.tanh()))
    return lambda x: (layer(x), getattr(model, name))[1]


def with_a_pre_hook(model, layer, name):
    layer.register_forward_pre_hook(lambda _, inputs: inputs[0] * model.gain)
    return layer


def with_a_lambda(model, layer, name):
    return lambda x: layer(x) * model.gain


def with_a_default(model, layer, name):
    return lambda x, layer=layer: layer(x).sin()


def with_a_bound_method(model, layer, name):
    count = model.count
    return lambda x: layer(count(x))


def with_a_partial(model, layer, name):
    return functools.partial(lambda owner, part, x: part(x) - owner.gain, model, layer)


def with_a_weak_reference(model, layer, name):
    owner = weakref.ref(model)
    return lambda x: layer(x) + owner().gain


def with_a_list(model, layer, name):
    kept = []
    layer.register_forward_hook(lambda _, inputs, output: kept.append(output))
    return lambda x: (layer(x), kept.pop())[1].cos()


def with_a_patched_forward(model, layer, name):
    inner = layer.forward
    layer.forward = lambda x: inner(x) + model.gain
    return layer


KNOTS = [function for name, function in [*globals().items()] if name.startswith("with_a_")]


class Knotted(nn.Module):
    def __init__(self, knots):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))
        self.shared = self.layers[0]
        self.gain = nn.Parameter(torch.rand(4) + 0.5)
        self.register_buffer("calls", torch.zeros(1))
        self.steps = [knot(self, self.layers[at], f"tap{n}") for n, (knot, at) in enumerate(knots)]

    def count(self, x):
        return x + self.calls.add_(1)

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return self.shared(x)


def contents(model):
    tables = (table for m in model.modules() for table in (vars(m), m._forward_hooks))
    held = [{key: id(value) for key, value in table.items()} for table in tables]
    return held, {name: tensor.tolist() for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize("seed", range(12))
def test_any_such_model_is_left_alone_and_gets_a_right_file(seed):
    draw = random.Random(seed)
    kinds = [KNOTS[seed % len(KNOTS)], *draw.sample(KNOTS, draw.randrange(3))]
    knots = [(kind, draw.randrange(2)) for kind in kinds]
    exporter = draw.choice(["torchscript", "torchscript", "dynamo"])

    def built():
        torch.manual_seed(seed)
        return Knotted(knots).eval()

    model, x, other = built(), torch.randn(3, 4), torch.randn(3, 4)
    case, before, state = Case(model, (x,)), contents(model), torch.get_rng_state()
    verify(case, exporter, examples=2, diagnose=False, providers=["cpu"], lift="state")
    exported = export(case, "exported.onnx", exporter, lift="state")
    assert fix(case, "fixed.onnx", exporter=exporter, examples=2, providers=["cpu"]).ok
    assert contents(model) == before
    assert torch.get_rng_state().equal(state)

    expected = built()(other).detach()
    for path in (exported.path, "fixed.onnx"):
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        feeds = {
            p.name: other if p.shape == [3, 4] else torch.zeros(1) for p in session.get_inputs()
        }
        actual = session.run(None, {name: tensor.numpy() for name, tensor in feeds.items()})[-1]
        torch.testing.assert_close(torch.from_numpy(actual), expected, rtol=1e-4, atol=1e-4)


def test_fix_refuses_a_model_whose_copy_is_another_model():
    class Forgetful(nn.Linear):
        def __deepcopy__(self, memo):
            other = nn.Linear(4, 4).eval()
            other.load_state_dict(self.state_dict())
            return other

        def forward(self, x):
            return super().forward(x).tanh()

    with pytest.raises(UsageError, match="a copy of the model gives other results"):
        fix(Case(Forgetful(4, 4).eval(), (torch.randn(3, 4),)), "model.onnx", examples=0)
    assert not Path("model.onnx").exists()


def test_a_global_with_the_name_of_an_attribute_is_no_part_of_the_model(cases, command):
    cases.write_text(
        "import torch\nfrom harness import Case\n"
        "class Net(torch.nn.Linear):\n"
        "    def forward(self, x): return super().forward(x).norm(dim=1) * norm.args[0].numel()\n"
        "norm = Case(Net(4, 4).eval(), (torch.randn(2, 4),))\n"
    )
    assert command("verify", "cases.py:norm", "--examples=0", "--exporter=torchscript") == 0
