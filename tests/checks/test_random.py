"""Models that draw noise, and lazy modules."""

import random

import pytest
import torch
import torch.nn.functional as F
from onnx import helper
from torch import nn

from harness import Case, verify
from harness.model.noise.pinning import Pinner
from harness.verdict.distributions import how_apart
from tests.support import EXPORTERS, check, errors, impostor, module, planted, result, written

X = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))


def vae():
    def forward(self, x):
        mean, log_variance = self.encode(x).chunk(2, -1)
        return self.decode(mean + torch.randn_like(mean) * (log_variance / 2).exp())

    model = module(forward, encode=nn.Linear(6, 8), decode=nn.Linear(4, 6))
    return Case(model, X, dynamic_shapes=({0: "batch"},))


def causes(report):
    return {f.cause for f in report.findings if f.severity == "error"}


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_vae_is_compared_exactly(exporter):
    case = vae()
    state = torch.get_rng_state()
    report = check(case, exporter=exporter, examples=8)
    assert report.ok
    assert "both sides got the same noise" in result(report, "outputs").reason
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(("attribute", "value"), [("scale", 1.001), ("mean", 0.001)])
def test_a_slightly_wrong_distribution_is_an_error(attribute, value, tmp_path):
    def plant(graph):
        node = next(node for node in graph.node if node.op_type.startswith("RandomNormal"))
        node.attribute.append(helper.make_attribute(attribute, value))

    case = vae()
    report = check(case, onnx=planted(case, tmp_path, plant, exporter="torchscript"))
    assert errors(report) == [("value", "output")]


@pytest.mark.parametrize(
    ("model", "file", "cause", "words"),
    [
        (lambda s, x: x + torch.randn_like(x), lambda s, x: x + X, "frozen-noise", "a constant"),
        (
            lambda s, x: F.dropout(x, 0.1),
            lambda s, x: x * 1,
            "frozen-noise",
            "dropout is on in the model",
        ),
        (
            lambda s, x: x * 2,
            lambda s, x: F.dropout(x, 0.1) * 2,
            "added-noise",
            "dropout is on in the file",
        ),
        (lambda s, x: x + random.random(), lambda s, x: x + 0.5, "frozen-noise", "Python's"),
        (
            lambda s, x: x + torch.rand_like(x) - torch.rand_like(x),
            lambda s, x: x + (noise := torch.rand_like(x)) - noise,
            "frozen-noise",
            "the same as another draw",
        ),
    ],
)
def test_noise_on_one_side_only_is_an_error(model, file, cause, words, tmp_path):
    case = Case(module(model), X)
    report = check(case, onnx=impostor(case, file, tmp_path))
    assert causes(report) == {cause}
    assert words in str(report)


def test_normal_noise_for_uniform_is_an_error(tmp_path):
    case = Case(module(lambda self, x: x + torch.rand_like(x)), X)
    file = impostor(case, lambda self, x: x + torch.randn_like(x), tmp_path)
    assert causes(check(case, onnx=file)) == {"noise-distribution"}


def test_dropout_that_stays_on_in_both_passes():
    assert check(Case(module(lambda self, x: F.dropout(x, 0.3) * 2), X)).ok


def test_a_model_that_seeds_itself_is_no_wrong_value():
    def forward(self, x):
        torch.manual_seed(3)
        return x + torch.randn_like(x)

    report = check(Case(module(forward), X), exporter="torchscript")
    assert report.ok
    assert any("seeds its own noise" in finding.message for finding in report.findings)


def test_a_sampler_is_compared_token_by_token(tmp_path):
    case = Case(module(lambda self, x: torch.multinomial(x.softmax(-1), 1)), X)
    assert check(case).ok
    hotter = impostor(case, lambda self, x: torch.multinomial((x / 1.2).softmax(-1), 1), tmp_path)
    assert not check(case, onnx=hotter, diagnose=False).ok


def test_a_runtime_that_draws_wrongly_is_caught(tmp_path):
    import onnxruntime

    file = written(tmp_path, "g (float[500] p) => (float[500] y) { y = Bernoulli(p) }")
    odds = torch.full((500,), 0.9)
    is_right = onnxruntime.InferenceSession(file).run(None, {"p": odds.numpy()})[0].mean() > 0.5
    report = check(Case(module(lambda self, p: torch.bernoulli(p)), odds), onnx=file)
    assert causes(report) == (set() if is_right else {"noise-distribution"})


def test_a_random_file_can_be_the_reference(tmp_path):
    case = vae()
    file = impostor(case, case.model, tmp_path)
    assert verify(Case(file), providers=["cpu"], examples=4).ok


@pytest.mark.parametrize(
    "draw",
    [
        lambda: torch.empty(8).uniform_(-2, 3),
        lambda: torch.randint(-3, 4, (8,)),
        lambda: torch.bernoulli(torch.linspace(0, 1, 8)),
        lambda: torch.native_dropout(torch.ones(8), 0.2, True)[0],
        lambda: torch.empty(8).exponential_(3),
        lambda: torch.empty(8).cauchy_(1, 2),
        lambda: torch.empty(8).geometric_(0.3),
        lambda: torch.normal(torch.arange(8.0), 3),
        lambda: torch.empty(8).log_normal_(1, 0.5),
        lambda: torch.multinomial(torch.arange(1.0, 6) ** 2, 3),
    ],
)
def test_each_formula_draws_as_pytorchs_kernel_does(draw):
    def pinned(number):
        with Pinner(number):
            return draw().numpy()

    ours, kernels = [*map(pinned, range(400))], [draw().numpy() for _ in range(400)]
    assert how_apart(kernels, ours) is None
    assert how_apart(kernels, [run * 2 + 3 for run in ours])


def test_a_lazy_module_is_built_on_a_copy(tmp_path):
    model = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d()).eval()
    case = Case(model, X)
    report = check(case)
    assert report.ok
    assert "lazy modules were run once" in result(report, "export").reason
    assert nn.parameter.is_lazy(model[0].weight)
    torch.manual_seed(1)
    assert not check(case, onnx=impostor(case, nn.Linear(6, 3), tmp_path), diagnose=False).ok


def test_noise_whose_size_was_drawn_is_paired_too(tmp_path):
    def speaking(deviation):
        def forward(self, x):
            frames = x[torch.rand_like(x) > 0.5]
            return (frames + torch.randn_like(frames) * deviation).sum()

        return module(forward)

    case = Case(speaking(1.0), torch.randn(400))
    report = check(case, exporter="torchscript")
    assert "both sides got the same noise" in result(report, "outputs").reason
    assert not check(case, onnx=impostor(case, speaking(1.01), tmp_path), diagnose=False).ok
