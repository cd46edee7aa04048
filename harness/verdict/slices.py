"""The parts of an output that are judged by their own size: its rows, columns and channels."""

import math
from collections.abc import Iterator, Sequence

from harness.verdict.constants import FEWEST, MANY

Axes = tuple[int, ...]


def partitions(shape: tuple[int, ...]) -> Iterator[tuple[Axes, int]]:
    """Each way to cut an array into parts: the axes that a part spans, and its element count."""
    size, everything = math.prod(shape), range(len(shape))
    ways = [tuple(other for other in everything if other != axis) for axis in everything]
    for axes in dict.fromkeys([*ways, tuple(everything[-1:])]):
        count = math.prod(shape[axis] for axis in axes)
        # In a large output, some short slice would always be small.
        if count < size and (count >= FEWEST or size <= MANY**2):
            yield axes, count


def spell_part(axes: Axes, index: Sequence[int]) -> str:
    return f"[{', '.join(':' if axis in axes else str(i) for axis, i in enumerate(index))}]"
