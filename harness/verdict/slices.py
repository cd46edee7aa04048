"""The parts of an output that are judged by their own size: its rows, columns and channels."""

import math
from collections.abc import Iterator, Sequence

Axes = tuple[int, ...]

ENOUGH_ELEMENTS = 4  # fewer are often small by chance
_SMALL_OUTPUT = 256  # elements; in a larger one, some would always be


def partitions(shape: tuple[int, ...]) -> Iterator[tuple[Axes, int]]:
    """Each way to cut an array into parts: the axes that a part spans, and its element count."""
    size, everything = math.prod(shape), range(len(shape))
    ways = [tuple(other for other in everything if other != axis) for axis in everything]
    for axes in dict.fromkeys([*ways, tuple(everything[-1:])]):
        count = math.prod(shape[axis] for axis in axes)
        if count < size and (count >= ENOUGH_ELEMENTS or size <= _SMALL_OUTPUT):
            yield axes, count


def spell_part(axes: Axes, index: Sequence[int]) -> str:
    return f"[{', '.join(':' if axis in axes else str(i) for axis, i in enumerate(index))}]"
