"""Sizes and branches that are not known when the model is exported."""

from typing import Any
from unittest import SkipTest

import torch
from torch import Tensor, nn
from torch.export import Dim

from models_zoo.shelf import Shelf

CASES = Shelf(__name__)


@CASES.add(CASES.floats(2, 5, 8), dynamic_shapes=({0: "batch", 1: "length"},))
class DynamicReshape(nn.Module):
    """Computes shapes from two axes, either of which a trace could fix."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(8, 6)

    def forward(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        y = self.linear(x.reshape(batch * length, width)).reshape(batch, length, 2, 3)
        return y * torch.arange(length)[:, None, None]


@CASES.add(
    CASES.floats(3, 4),
    CASES.floats(3, 4),
    CASES.floats(5, 4),
    dynamic_shapes={"a": {0: "rows"}, "b": {0: "rows"}, "table": {0: "entries"}},
)
class SharedAxis(nn.Module):
    """Two inputs must grow together, and a third alone."""

    def forward(self, a: Tensor, b: Tensor, table: Tensor) -> Tensor:
        return (a - b) @ table.t()


def _twice(dim: Any) -> Any:
    return 2 * dim if hasattr(type(dim), "__rmul__") else None


_PAIRS = Dim("pairs", min=2, max=5)


@CASES.add(
    CASES.floats(10, 3), CASES.floats(5, 3), dynamic_shapes=({0: _twice(_PAIRS)}, {0: _PAIRS})
)
class DerivedAxis(nn.Module):
    """One axis is twice another, and the example is at its upper bound: it can only shrink."""

    def __init__(self) -> None:
        super().__init__()
        if _twice(_PAIRS) is None:
            raise SkipTest("this torch cannot derive one Dim from another")

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return x.reshape(-1, 2, 3).sum(1) * y


@CASES.add(CASES.floats(1, 2, 8, 12), dynamic_shapes=({2: "height", 3: "width"},))
def dynamic_image() -> nn.Module:
    """A strided convolution rounds its output size, differently for odd and even inputs."""
    return nn.Sequential(nn.Conv2d(2, 3, 3, stride=2, padding=1), nn.ReLU())


class _Cond(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.positive = nn.Linear(4, 4)
        self.negative = nn.Linear(4, 4)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cond(x.sum() > 0, self.positive, self.negative, (x,))


@CASES.add(CASES.floats(3, 4).abs(), dynamic_shapes=({0: "batch"},))
def cond_true_branch() -> nn.Module:
    """`torch.cond` becomes an If whose subgraphs read weights of the outer graph."""
    return _Cond()


@CASES.add(-CASES.floats(3, 4).abs())
def cond_false_branch() -> nn.Module:
    """The same model on an input that takes the other branch."""
    return _Cond()


@CASES.add(CASES.floats(4, 5), dynamic_shapes=({0: "rows"},))
class DataDependentShape(nn.Module):
    """The size of the output depends on the values of the input."""

    def forward(self, x: Tensor) -> Tensor:
        return x[x > 0] * 2
