"""Weights whose names are easy to lose or to confuse. Fake mode attaches by these names."""

from typing import Any

import torch
from torch import Tensor, nn

from models_zoo.shelf import Shelf

CASES = Shelf(__name__)


@CASES.add(CASES.floats(2, 4))
class NestedContainers(nn.Module):
    """Every kind of container, so that names have numeric and keyed parts at several depths."""

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.ModuleDict({"body": nn.Sequential(nn.Linear(4, 4), nn.Tanh())}) for _ in range(2)
        )
        self.gains = nn.ParameterList(nn.Parameter(torch.ones(4)) for _ in range(2))
        self.extra = nn.ParameterDict({"bias": nn.Parameter(torch.ones(4))})

    def forward(self, x: Tensor) -> Tensor:
        stages: Any = self.stages
        for index in range(2):
            x = stages[index]["body"](x) * self.gains[index]
        return x + self.extra["bias"]


@CASES.add(CASES.floats(2, 4))
class DotsAndUnderscores(nn.Module):
    """`a.b_c` and `a_b.c` become one name wherever dots are turned into underscores."""

    def __init__(self) -> None:
        super().__init__()
        self.a = nn.ParameterDict({"b_c": nn.Parameter(torch.ones(4))})
        self.a_b = nn.ParameterDict({"c": nn.Parameter(torch.ones(4))})

    def forward(self, x: Tensor) -> Tensor:
        return x * self.a["b_c"] - self.a_b["c"]


@CASES.add(CASES.floats(2, 4))
class OutsideStateDict(nn.Module):
    """A non-persistent buffer, a plain attribute and a list of tensors: `state_dict` has none."""

    frequencies: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.register_buffer("frequencies", torch.rand(4), persistent=False)
        self.offset = torch.randn(4)
        self.tables = [torch.randn(4), torch.randn(4)]

    def forward(self, x: Tensor) -> Tensor:
        y = torch.sin(self.linear(x) * self.frequencies) + self.offset
        return y * self.tables[0] - self.tables[1] + torch.tensor([1.0, 2.0, 3.0, 4.0])


@CASES.add(CASES.floats(2, 4))
class UnusedWeights(nn.Module):
    """A head that `forward` never calls: leaving it out of the file is no fault."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Linear(4, 4)
        self.training_head = nn.Linear(4, 9)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x)


@CASES.add(CASES.floats(2, 4))
def parametrized() -> nn.Module:
    """Weight norm computes its weight on each call from two parameters with other names."""
    return nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)), nn.Tanh())
