"""The memory that one run of a file may take, for an input that is made up."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

ROOM: ContextVar[int | None] = ContextVar("room", default=None)  # bytes


@contextmanager
def within(room: int | None) -> Iterator[None]:
    earlier = ROOM.set(room)
    try:
        yield
    finally:
        ROOM.reset(earlier)
