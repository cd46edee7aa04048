"""What a hunt alone lets pass: differences that fail `verify`, since the model's results change,
and that no maintainer would take for a fault."""

from dataclasses import dataclass

import numpy as np

from harness.core.arrays import Array
from harness.verdict.constants import FOLDING, SLIGHT
from harness.verdict.expected import Expected


@dataclass(frozen=True)
class Wrong:
    """The program's output of this name and number is the file's at `position`."""

    name: str
    number: int
    position: int
    expected: Expected
    allowed: Array
    actual: Array

    def is_near(self, value: Array) -> bool:
        """Whether the file's result is that value, or too near it for a report."""
        near = SLIGHT * self.allowed if value.shape == self.expected.value.shape else FOLDING
        same_shape = value.shape == self.actual.shape
        return same_shape and np.allclose(self.actual, value, 0, near, equal_nan=True)

    def is_within(self, error: float) -> bool:
        return np.allclose(self.actual, self.expected.value, 0, error, equal_nan=True)

    def is_right_but(self, places: Array) -> bool:
        return bool((places | (self.actual == self.expected.value)).all())

    def is_reordered(self) -> bool:
        ours, theirs = np.sort(self.expected.value, None), np.sort(self.actual, None)
        return np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == "f")

    def is_renumbered(self) -> bool:
        """Another order of unique values gives each of them another number in the inverse."""
        ours, theirs = self.expected.value.ravel().tolist(), self.actual.ravel().tolist()
        numbers = {*range(len({*zip(ours, theirs, strict=True)}))}
        return self.actual.dtype == np.int64 and {*ours} == {*theirs} == numbers
