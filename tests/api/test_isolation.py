"""The caller's model, inputs, random state and process are left as they were."""

import copy
import logging
import pickle
import random
import warnings

import numpy as np
import pytest
import torch
from torch import nn

from harness import Case, export, verify
from tests.support import check, module


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)
        self.head = nn.Linear(4, 4).eval()
        self.plain = torch.zeros(4)
        self.calls = 0

    def forward(self, x, extras):
        self.calls += 1
        self.plain = self.plain + 1
        x.mul_(2)
        return self.head(self.norm(x)) + self.plain + extras.pop("bias")


def random_state():
    return pickle.dumps((torch.get_rng_state().tolist(), np.random.get_state(), random.getstate()))


@pytest.mark.parametrize("as_factory", [False, True])
@pytest.mark.parametrize(
    "options",
    [{"modes": ["real", "fake"]}, {"exporter": "torchscript"}, {"lift": "all", "modes": ["fake"]}],
)
def test_verify_changes_nothing(options, as_factory):
    model, inputs = Restless(), (torch.randn(3, 4), {"bias": torch.randn(4)})
    before = copy.deepcopy((model.state_dict(), model.plain, inputs))
    objects, modes = [*model.parameters()], [m.training for m in model.modules()]
    state = random_state()

    case = Case((lambda: model) if as_factory else model, inputs, dynamic_shapes={"x": {0: "n"}})
    report = verify(case, examples=12, **options)

    assert "passed" in {result.status for result in report.results}
    torch.testing.assert_close((model.state_dict(), model.plain, inputs), before, rtol=0, atol=0)
    assert all(now is then for now, then in zip(model.parameters(), objects, strict=True))
    assert [m.training for m in model.modules()] == modes
    assert model.calls == 0
    assert random_state() == state


def test_a_factory_is_seeded_apart_from_the_caller(tmp_path):
    case = Case(lambda: nn.Linear(4, 2), torch.randn(3, 4))
    state = random_state()
    artifact = export(case, tmp_path / "m.onnx")
    assert random_state() == state
    torch.manual_seed(99)
    assert check(case, onnx=artifact, seed=5).ok


def test_inputs_that_share_memory_still_do_in_the_copies():
    seen = []

    def forward(self, whole, part):
        if (
            type(whole) is torch.Tensor
            and not torch.jit.is_tracing()
            and whole.equal(original.to(whole.dtype))
        ):
            seen.append(part.data_ptr() == whole[1].data_ptr())
        return whole + part

    original = torch.randn(2, 3)
    check(Case(module(forward), (original, original[1])), exporter="torchscript")
    assert seen
    assert all(seen)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_it_is_silent_under_warnings_as_errors_and_inference_mode(capfd, exporter):
    case = Case(nn.Linear(4, 2), torch.randn(3, 4))
    failing = Case(module(lambda self, x: torch.fft.rfft(x)), torch.randn(4))
    with warnings.catch_warnings(), torch.inference_mode():
        warnings.simplefilter("error")
        assert check(case, exporter=exporter).ok
        check(failing, exporter=exporter)
        assert torch.is_inference_mode_enabled()
    assert capfd.readouterr() == ("", "")
    assert logging.root.manager.disable == logging.NOTSET
