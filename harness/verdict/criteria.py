"""The three ways to judge a value, and which of them holds for each value of a case."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from harness.core.arrays import Array
from harness.core.schema import Key
from harness.core.scores import Thresholds
from harness.verdict.compare import SIDES, Comparison, Sides, compare
from harness.verdict.similarity import compare_as_a_whole
from harness.verdict.tolerance import Expected, Tolerance, allowance


class Criterion(Protocol):
    @property
    def uses_noise(self) -> bool:
        """Whether PyTorch's disagreement with itself counts."""

    def compare(self, expected: Expected, actual: Array, sides: Sides = SIDES) -> Comparison: ...

    def allowance(self, expected: Expected) -> Array:
        """The error allowed at each element."""


class Measured:
    """Each element is allowed what rounding does to it in PyTorch."""

    uses_noise = True

    def compare(self, expected: Expected, actual: Array, sides: Sides = SIDES) -> Comparison:
        return compare(expected, actual, None, sides)

    def allowance(self, expected: Expected) -> Array:
        return allowance(expected)


class Fixed(Tolerance):
    uses_noise = False

    def compare(self, expected: Expected, actual: Array, sides: Sides = SIDES) -> Comparison:
        return compare(expected, actual, self, sides)

    def allowance(self, expected: Expected) -> Array:
        return allowance(expected, self)


@dataclass(frozen=True)
class Similar:
    """For a file in lower `precision` than its model: an output is judged as a whole."""

    precision: str
    least: Thresholds
    uses_noise = False

    @property
    def is_quantized(self) -> bool:
        return self.precision == "quantized"

    def compare(self, expected: Expected, actual: Array, sides: Sides = SIDES) -> Comparison:
        return compare_as_a_whole(expected, actual, self.least, sides)

    def allowance(self, expected: Expected) -> Array:
        return np.full(expected.value.shape, np.inf)


@dataclass(frozen=True)
class Measure:
    """A value is held to its `fixed` tolerance, or else to `similar`, or else is measured."""

    fixed: Mapping[Key, Fixed] = field(default_factory=dict)
    similar: Similar | None = None

    @property
    def is_elementwise(self) -> bool:
        return self.similar is None

    def of(self, key: Key) -> Criterion:
        return self.fixed.get(key) or self.similar or Measured()

    def compare(
        self, key: Key, expected: Expected, actual: Array, sides: Sides = SIDES
    ) -> Comparison:
        return self.of(key).compare(expected, actual, sides)
