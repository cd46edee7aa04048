"""A large model's values are varied at small sizes that run the same code."""

import pytest
import torch

from harness import Case, verify
from harness.checks.budget import candidates
from harness.model.inputs.call import fingerprint
from harness.pipeline.options import job_for
from harness.reference.generate.space import Space
from harness.reference.generate.steering import Steering
from harness.reference.trace import Trace
from harness.reference.trials import Reference

AXES = ({0: "batch", 2: "height", 3: "width"},)


class Wide(torch.nn.Module):
    def __init__(self, step=lambda x: x):
        super().__init__()
        self.step, self.conv = step, torch.nn.Conv2d(3, 96, 1, bias=False)

    def forward(self, x):
        return self.conv(self.step(x)).relu().tanh().mean((2, 3))


def case_of(step):
    x = torch.randn(2, 3, 160, 160, generator=torch.Generator().manual_seed(0))
    return Case(Wide(step).eval(), (x,), dynamic_shapes=AXES)


def in_blocks(x):
    return torch.nn.functional.pixel_shuffle(torch.nn.functional.pixel_unshuffle(x, 32), 32)


@pytest.mark.parametrize(
    ("step", "sizes"),
    [
        (lambda x: x, (1, 80, 80)),
        (in_blocks, (1, 160, 160)),
        (lambda x: x.exp() if x.shape[2] > 100 else x.sin(), (1, 160, 80)),
    ],
    ids=["any size", "only some sizes", "other code when small"],
)
def test_the_sizes_at_which_values_vary(step, sizes):
    space = Space(Reference(case_of(step), 0))
    assert {tuple(plan.sizes.values()) for (plan,) in space.sweep if plan.patterns} == {sizes}


def test_a_fault_of_values_is_still_found_and_blamed_on_them(tmp_path):
    case, path = case_of(lambda x: x / x.abs().clamp_min(1e-12)), tmp_path / "wrong.onnx"
    wrong = Wide(lambda x: x / x.abs()).eval()
    wrong.conv = case.model.conv
    options = {"input_names": ["x"], "dynamic_axes": {"x": AXES[0]}, "dynamo": False}
    torch.onnx.export(wrong, case.args, path, **options)

    assert verify(case, onnx=path, examples=0).ok
    assert not verify(case, onnx=path, diagnose=False).ok


@pytest.mark.parametrize("reduce", [torch.mean, torch.sum])
def test_the_drift_of_a_long_sum_is_no_fault_but_missing_terms_are(reduce, tmp_path):
    class Pools(torch.nn.Module):
        def __init__(self, missing):
            super().__init__()
            self.register_buffer("counts", torch.arange(60_000) >= missing)

        def forward(self, x):
            return reduce(x.sign().mul(0.01).add(0.7) * self.counts, -1)

    case = Case(Pools(0), (torch.randn(2, 60_000, generator=torch.Generator().manual_seed(0)),))
    assert verify(case, diagnose=False).ok
    torch.onnx.export(Pools(600), case.args, tmp_path / "short.onnx", dynamo=False)
    assert not verify(case, onnx=tmp_path / "short.onnx", checks=["outputs"], diagnose=False).ok


class Reads(torch.nn.Module):
    """It has a table of 64 positions."""

    def __init__(self, step=lambda x: x):
        super().__init__()
        self.step, self.words = step, torch.nn.Embedding(100, 3200)
        self.places, self.mix = torch.nn.Parameter(torch.ones(64, 1)), torch.nn.Linear(3200, 3200)

    def forward(self, ids):
        return self.mix(self.step(self.words(ids)) * self.places[: ids.shape[1]]).sum(-1)


@pytest.mark.parametrize(
    ("step", "length"), [(torch.tanh, 8), (lambda x: x.exp() if x.shape[1] > 12 else x.sin(), 20)]
)
def test_ids_vary_on_few_tokens_unless_other_code_runs_there(step, length):
    ids = torch.arange(40).view(2, 20)
    case = Case(Reads(step).eval(), (ids,), dynamic_shapes=({0: "batch", 1: "length"},))
    space = Space(Reference(case, 0))
    assert {tuple(plan.sizes.values()) for (plan,) in space.sweep if plan.patterns} == {(2, length)}


def test_a_remote_boundary_is_tried_with_one_row():
    step = lambda x: x.exp() if x.shape[2] > 600 else x.sin()  # noqa: E731
    sizes = [tuple(plan.sizes.values()) for (plan,) in Space(Reference(case_of(step), 0)).sweep]
    assert (1, 601, 160) in sizes
    assert (2, 161, 160) in sizes


def test_a_second_size_is_not_run_again():
    x = torch.randn(2, 3, 160, 160, generator=torch.Generator().manual_seed(0))
    case = Case(Wide().eval(), (x,), dynamic_shapes=({0: "batch"},))
    reference = Reference(case, 0)
    space, given = Space(reference), {fingerprint(trial.calls) for trial in reference.trials}
    assert given & {fingerprint([*map(space.render, plan)]) for plan in space.sweep}
    steering = Steering(reference, space, Trace(), 0)
    tried = candidates(reference, space, steering, job_for({}), is_sharp=True)
    assert not given & {fingerprint(one.calls) for one in tried}
