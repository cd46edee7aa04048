"""Finding the few items that matter among many."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def fewest(items: list[T], suffice: Callable[[list[T]], bool]) -> list[T]:
    """All `items` suffice. Drops halves, then quarters and so on, for as long as the rest do."""
    length = len(items)
    while length > 1:
        length, start = (length + 1) // 2, 0
        while start < len(items):
            rest = [*items[:start], *items[start + length :]]
            items, start = (rest, start) if rest and suffice(rest) else (items, start + length)
    return items
