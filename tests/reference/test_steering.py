"""Samples, domains, ignored positions and the published strategy."""

import random

import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from harness import Case, UsageError, input_strategy, verify
from tests.support import ZOO, errors, impostor, module, result

ROWS = ({0: "rows"},)


def double(self, x):
    return x * 2


def judged(case, forward, folder, **options):
    return verify(case, onnx=impostor(case, forward, folder), providers=["cpu"], **options)


def inputs_seen(*args, **options):
    seen = []

    def forward(self, x, y):
        if type(x) is torch.Tensor and x.dtype == args[0].dtype and not torch.jit.is_tracing():
            seen.append((x.clone(), y.clone()))
        return x + y

    case = Case(module(forward), args, **options)
    assert verify(case, exporter="torchscript", providers=["cpu"]).ok
    return seen


@pytest.mark.parametrize("form", [lambda x: x, lambda x: (x,), lambda x: {"x": x}])
def test_a_sample_is_checked_like_the_example(tmp_path, form):
    sample = torch.full((5, 2), 1234.0)
    case = Case(module(double), torch.rand(3, 2), dynamic_shapes=ROWS, samples=[form(sample)])
    report = judged(case, lambda self, x: x * 2 + (x == 1234), tmp_path, examples=0)
    assert errors(report) == [("value", "output")]
    assert "(sample 1)" in report.findings[0].message


def test_a_range_keeps_a_fault_outside_it_from_showing_and_finds_one_inside(tmp_path):
    def judged_within(low, high):
        case = Case(module(double), torch.rand(6), domains={"x": (low, high)})
        return judged(case, lambda self, x: x * 2 + (x < 0) + (x > 900), tmp_path)

    assert judged_within(0, 1).findings == []
    assert judged_within(0, 1000).findings[0].severity == "error"


def test_none_keeps_an_input_as_it_is():
    x, y = torch.tensor([3, 1, 2]), torch.tensor([7, 9, 8])
    seen = inputs_seen(x, y, domains={"y": None})
    assert all(other.equal(y) for _, other in seen)
    assert len({tuple(values.tolist()) for values, _ in seen}) > 20


def test_a_strategy_of_elements():
    example = torch.tensor([2, 3, 5])
    seen = inputs_seen(example, example + 1, domains={"x": st.sampled_from([2, 3, 5, 7])})
    assert {value for x, _ in seen for value in x.tolist()} == {2, 3, 5, 7}


def test_a_strategy_of_tensors_sets_the_sizes_of_other_inputs():
    strategy = arrays(np.int64, st.integers(10, 12), elements=st.integers(0, 9))
    example = torch.tensor([2, 9, 5])
    seen = inputs_seen(example, example + 1, dynamic_shapes=ROWS * 2, domains={"x": strategy})
    assert {(len(x), len(y)) for x, y in seen if len(x) > 9} == {(10, 10), (11, 11), (12, 12)}


def test_a_fault_on_a_value_from_a_strategy_is_an_error(tmp_path):
    case = Case(module(double), torch.rand(4), domains={"x": st.floats(1e5, 1e6)})
    report = judged(case, lambda self, x: x * 2 + (x > 1e4) * 1e4, tmp_path)
    assert errors(report) == [("value", "output")]


def padded_case(**options):
    def forward(self, x, mask):
        return {"hidden": x * mask[..., None], "pooled": x.sum(1)}

    inputs = torch.randn(2, 5, 3), torch.arange(5) < torch.tensor([[5], [3]])
    return Case(module(forward), inputs, dynamic_shapes=[{1: "length"}] * 2, **options)


@pytest.mark.parametrize(
    "ignore", [lambda inputs: ~inputs["mask"], lambda inputs: {"hidden": ~inputs["mask"]}]
)
def test_ignored_positions_may_hold_any_number_and_hide_nothing_else(tmp_path, ignore):
    def junk(gain, extra=lambda x: 0, fill=7e7):
        def forward(self, x, mask):
            return torch.where(mask[..., None], x * gain, fill), x.sum(1) + extra(x)

        return forward

    assert errors(judged(padded_case(), junk(1), tmp_path)) == [("value", "hidden")]
    case = padded_case(ignore=ignore)
    assert errors(judged(case, junk(1), tmp_path)) == []
    assert errors(judged(case, junk(1.001), tmp_path)) == [("value", "hidden")]
    # A mask's zero does not take a NaN away.
    assert errors(judged(case, junk(1, fill=torch.nan), tmp_path)) == [("value", "hidden")]
    # At length 3 the mask has the shape of `pooled`, by chance.
    at_three = junk(1, lambda x: (x.shape[1] == torch.tensor(3)) * torch.tensor([0, 0, 1]))
    assert errors(judged(case, at_three, tmp_path)) == [("value", "pooled")]


def test_ignoring_everything_is_no_quiet_pass():
    case = Case(module(double), torch.rand(4), ignore=lambda inputs: inputs["x"] == inputs["x"])
    report = verify(case, exporter="torchscript", examples=0)
    assert "every position is ignored" in report.findings[0].message


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"samples": [(torch.rand(5),)]}, "sample 1: axis 0 of x has size 5, not 4"),
        ({"samples": [{"xx": torch.rand(4)}]}, "Did you mean 'x'"),
        ({"samples": [torch.rand(4).double()]}, "float64"),
        ({"samples": torch.rand(4)}, "must be a list"),
        ({"samples": ["text"]}, "Cannot tell what text holds"),
        ({"domains": {"xx": (0, 1)}}, "Did you mean 'x'"),
        ({"domains": {"x": (1, 0)}}, r"must be \(low, high\)"),
        ({"domains": {"x": (2, 3)}}, "but the example goes from"),
        ({"domains": {"x": st.just(torch.rand(7))}}, r"gave shape \[7\]"),
        ({"domains": {"x": st.just("a")}}, "must give numbers"),
        ({"domains": {"x": st.nothing()}}, "the strategy for x failed"),
        ({"ignore": torch.rand(4) > 0}, "must be a function"),
        ({"ignore": lambda inputs: inputs["y"]}, "ignore failed.*KeyError"),
        ({"ignore": lambda inputs: inputs["x"]}, "must give a boolean"),
        ({"ignore": lambda inputs: torch.rand(3) > 0}, "not the leading axes of output"),
        ({"ignore": lambda inputs: {"outpt": inputs["x"] > 0}}, "Did you mean 'output'"),
    ],
)
def test_misuse(options, text):
    with pytest.raises(UsageError, match=text):
        verify(Case(module(double), torch.rand(4), **options), exporter="torchscript")


def test_the_published_strategy_gives_inputs_that_the_model_takes():
    case = ZOO["bert_encoder"]
    model, shapes = case.model(), set()

    @hypothesis.settings(max_examples=40, derandomize=True, deadline=None)
    @hypothesis.given(input_strategy(case))
    def runs(inputs):
        args, kwargs = inputs
        assert model(*args, **kwargs)["hidden"].isfinite().all()
        shapes.add(args[0].shape)
        args[0].fill_(-1)

    runs()
    assert len(shapes) > 5
    assert case.args[0].min() >= 0


def test_the_published_strategy_has_extremes_only_on_request():
    strategy = input_strategy(Case(module(double), torch.rand(4)), extreme=True)
    settings = hypothesis.settings(max_examples=500, database=None)

    def has_nan(inputs):
        return inputs[0][0].isnan().any()

    assert has_nan(hypothesis.find(strategy, has_nan, settings=settings, random=random.Random(0)))


def test_the_users_hypothesis_settings_neither_matter_nor_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case = Case(module(double), torch.rand(4))
    usual = result(verify(case, exporter="torchscript", providers=["cpu"]), "generated")

    @hypothesis.settings(
        max_examples=2, deadline=None, database=None, verbosity=hypothesis.Verbosity.verbose
    )
    @hypothesis.given(st.booleans())
    def inside(_):
        before, state = hypothesis.settings(), random.getstate()
        report = verify(case, exporter="torchscript", providers=["cpu"])
        assert result(report, "generated") == usual
        assert (repr(hypothesis.settings()), random.getstate()) == (repr(before), state)

    assert not list(tmp_path.iterdir())
    inside()
