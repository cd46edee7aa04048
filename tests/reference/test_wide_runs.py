"""A large model runs in float64 without a float64 copy of its weights."""

import numpy as np
import pytest
import torch
from torch import nn

from harness import Case
from harness.reference.trials import Reference
from tests.support import module

X = torch.randn(2, 3072, 1, generator=torch.Generator().manual_seed(0))
SEEN = []


def forward(self, x):
    SEEN.append(self.conv.weight.dtype)
    return self.conv(x)[
        x.flatten(1).sum(1) != 0
    ]  # sizes that follow values bring the limit on work


@pytest.mark.parametrize("has_bias", [False, True])
def test_in_one_run_with_its_weights_as_they_are(has_bias):
    model = module(forward, conv=nn.Conv1d(3072, 3328, 1, bias=has_bias))
    reference = Reference(Case(model, (X,)), 0)
    assert reference.behaviour.is_limited
    SEEN.clear()
    (step,) = reference.runner().run_wide([reference.model.call.with_leaves({"x": X * 2})])
    assert [torch.float32] == SEEN
    (found,) = step.values.values()
    np.testing.assert_allclose(found, model.double()(X.double() * 2).detach(), atol=1e-12)
