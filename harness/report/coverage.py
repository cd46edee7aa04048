"""What a verdict rests on, as plain data."""

import math
from dataclasses import dataclass

from harness.core.wording import listed


@dataclass(frozen=True)
class AxisCoverage:
    """The least and greatest size that was compared, and the greatest that the case declares."""

    name: str
    least: int
    greatest: int
    bound: int | None = None

    def __str__(self) -> str:
        sizes = f"{self.least} to {self.greatest}" if self.least < self.greatest else self.least
        return f"{self.name} {sizes}" + (f" of up to {self.bound}" if self.bound else "")


@dataclass(frozen=True)
class Coverage:
    """Shares are of the elements of the model's weights, and None if there are none.

    Attributes:
        weights: The share that the compared inputs exercised.
        matched: The share that the file holds by value. None without the `names` check.
        branches, branches_taken: The model's Python branches on tensors or sizes that were met,
            and those of them of which both sides were compared.
        axes: The sizes of each dynamic axis.
        unreached: What stayed out of reach, in words.
        is_traced: False if the reference is a file, whose weights and branches cannot be watched.
        contract: The rules that every input met. The verdict says nothing of other inputs.
    """

    weights: float | None = None
    matched: float | None = None
    branches: int = 0
    branches_taken: int = 0
    axes: tuple[AxisCoverage, ...] = ()
    unreached: tuple[str, ...] = ()
    is_traced: bool = True
    contract: tuple[str, ...] = ()

    def __str__(self) -> str:
        weights = "no weights" if self.weights is None else f"{_share(self.weights)} of weights run"
        parts = (
            weights
            + ("" if self.matched is None else f", {_share(self.matched)} matched by value"),
            f"{self.branches_taken} of {self.branches} branches both ways"
            if self.branches
            else "no branches",
            ", ".join(map(str, self.axes)),
            self.unreached and f"not reached: {listed(self.unreached)}",
            self.contract and f"only under the contract {', '.join(self.contract)}",
        )
        if not self.is_traced:
            parts = "weights and branches are not traced in a file", "", *parts[2:]
        return "; ".join(part for part in parts if part)


def _share(share: float) -> str:
    """Rounded down, so that only all is 100%."""
    return f"{math.floor(share * 1000) / 10:g}%"
