"""Inputs and outputs that are more than a tuple of tensors."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from models_zoo.shelf import Shelf

CASES = Shelf(__name__)


class _WithLinear(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(4, 4)


@CASES.add(CASES.floats(2, 4), kwargs={"shift": CASES.floats(2, 4), "scale": CASES.floats(2, 4)})
class KeywordInputs(_WithLinear):
    """Keywords of one shape, given out of the signature's order: a mix-up would still run."""

    def forward(self, x: Tensor, *, scale: Tensor, shift: Tensor) -> Tensor:
        return self.linear(x) * scale + shift


@CASES.add(
    [CASES.floats(2, 4), (CASES.floats(2, 4), None)],
    {"z": CASES.floats(2, 4), "a": CASES.floats(4)},
    dynamic_shapes=([{0: "batch"}, ({0: "batch"}, None)], {"z": {0: "batch"}, "a": None}),
)
class NestedInputs(_WithLinear):
    """Nested containers, ending in a dict that `torch.onnx.export` could take for keywords."""

    def forward(self, pair: tuple[Tensor, tuple[Tensor, None]], extra: dict[str, Tensor]) -> Tensor:
        return self.linear(pair[0]) - pair[1][0] * extra["z"] + extra["a"]


@CASES.add(CASES.floats(2, 4), None, CASES.floats(2, 4))
class NoneInput(_WithLinear):
    """A None between two tensors takes no graph input, so the positions after it shift."""

    def forward(self, x: Tensor, mask: Tensor | None, y: Tensor) -> Tensor:
        return self.linear(x if mask is None else x * mask) - y


@CASES.add(CASES.floats(2, 4), 3, 0.25, True, "tanh")
class ScalarInputs(_WithLinear):
    """Python values that steer the model are fixed in the graph."""

    def forward(self, x: Tensor, repeats: int, gain: float, skip: bool, activation: str) -> Tensor:
        for _ in range(repeats):
            x = getattr(self.linear(x), activation)() * gain + (x if skip else 0)
        return x


@CASES.add(CASES.floats(2, 4), CASES.floats(2, 4), CASES.floats(2, 4))
class UnusedInput(_WithLinear):
    """TorchScript drops the middle input, and the shapes do not tell which one went."""

    def forward(self, x: Tensor, ignored: Tensor, y: Tensor) -> Tensor:
        return self.linear(x) - y


@CASES.add(CASES.floats(2, 4), input_names=["features"], output_names=["left", "right"])
class TupleOutput(_WithLinear):
    """Two named outputs of one shape, so only their values show a swap."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.linear(x).sin(), self.linear(x).cos()


@CASES.add(CASES.floats(2, 4))
class DictOutput(_WithLinear):
    """Keys out of alphabetical order, one of which is the exporter's own name for the other."""

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return {"tanh": self.linear(x).sigmoid(), "sigmoid": self.linear(x).tanh()}


@dataclass(frozen=True)
class Prediction:
    logits: Tensor
    attention: Tensor | None
    hidden: tuple[Tensor, Tensor]


@CASES.add(CASES.floats(2, 4))
class DataclassOutput(_WithLinear):
    """A dataclass that torch has not been told about, with a None and a tuple inside."""

    def forward(self, x: Tensor) -> Prediction:
        hidden = self.linear(x)
        return Prediction(hidden.sum(1), None, (hidden, hidden.relu()))


class Scores(NamedTuple):
    best: Tensor
    where: Tensor


@CASES.add(CASES.floats(2, 4))
class NoneOutput(_WithLinear):
    """A None between outputs has no graph output; the named tuple after it has two."""

    def forward(self, x: Tensor) -> tuple[Tensor, None, Scores]:
        y = self.linear(x)
        return y, None, Scores(*y.max(1))


@CASES.add(CASES.floats(2, 4))
class RepeatedOutput(_WithLinear):
    """Returns its input, and one tensor twice: each still needs a graph output of its own."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        y = self.linear(x)
        return y, x, y


@CASES.add(CASES.floats(2, 4))
class ComplexOutput(_WithLinear):
    """A complex result leaves the graph as real pairs on a last axis."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.fft.rfft(self.linear(x))


def _capture(model: nn.Module) -> torch.export.ExportedProgram:
    batch = torch.export.Dim("batch", min=2, max=4)
    return torch.export.export(model.eval(), (torch.ones(3, 4),), dynamic_shapes=({0: batch},))


@CASES.add(CASES.floats(3, 4), then=_capture)
def exported_program() -> nn.Module:
    """Arrives already captured, with a bounded dynamic axis that only the program records."""
    return nn.Sequential(nn.Linear(4, 5), nn.GELU(), nn.Linear(5, 2))


@CASES.add(CASES.floats(2, 1, 4, 4), CASES.floats(1, 2, 4, 4))
class MatmulBroadcastsBoth(nn.Module):
    """Each operand is broadcast along another batch axis, which the CUDA provider gets wrong."""

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        return left @ right
