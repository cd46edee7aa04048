"""The noise that each layer adds, and what that costs the output."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from harness.core.arrays import Array
from harness.core.findings import Layer
from harness.core.scores import decibels
from harness.diagnose.culprit import Origin
from harness.verdict.expected import Expected, is_same, magnitude, mask_values
from harness.verdict.similarity import signal_to_noise

_MOST_COSTED = 96
_NOTABLE = 34  # dB; a layer that adds less is not worth a name, however it does so


@dataclass(frozen=True, eq=False)
class Segment:
    """The nodes that lead to one value, with what they give and should give on the same inputs."""

    name: str
    origin: Origin
    node: ir.Node
    expected: Array
    actual: Array
    nodes: frozenset[str]

    @property
    def error(self) -> Array:
        """A mask's fill only has to stay a fill."""
        with np.errstate(all="ignore"):
            is_fill = mask_values(self.expected, magnitude(self.expected))
            is_fill &= self.actual * np.sign(self.expected) >= 1e3
            is_settled = is_fill | is_same(self.expected, self.actual) | np.isnan(self.expected)
            return np.where(is_settled, 0, self.actual - self.expected).astype(np.float64)

    @cached_property
    def added(self) -> float:
        size = magnitude(self.expected)
        signal = np.sum(size**2, where=~mask_values(self.expected, size))
        return decibels(float(signal), float(np.sum(self.error**2)))

    @property
    def fault(self) -> str | None:
        """Rounding scatters, and a range that is too narrow leaves its error at its ends."""
        if not np.isfinite(squares := self.error**2).all():
            return "NaN or infinity"
        low, high = float(self.actual.min()), float(self.actual.max())
        cut = np.where(squares > 0, self.expected.clip(low, high) - self.expected, 0)
        is_cut = self.added < _NOTABLE and np.sum(cut**2) > squares.sum() / 2
        return f"a saturated range: cut to {low:.3g} to {high:.3g}" if is_cut else None


def ranked(
    segments: Iterable[Segment], output_with: Callable[[Segment], Array | None], expected: Expected
) -> list[tuple[Layer, Segment]]:
    """Broken layers come first, as they run, since one may take the next out of its range. The
    rest go by cost: what is left of the output's signal if this layer alone has its error. Only
    the noisiest get that run."""
    noisy = [segment for segment in segments if segment.error.any()]
    noisiest = sorted(noisy, key=lambda segment: segment.added)[:_MOST_COSTED]
    found = []
    for one in (segment for segment in noisy if segment in noisiest):
        figures = round(one.added, 1), round(signal_to_noise(expected, output_with(one)), 1)
        found.append((Layer(one.name, one.node.name, *figures, one.fault), one))
    return sorted(found, key=lambda pair: () if pair[0].fault else (pair[0].cost, pair[0].added))
