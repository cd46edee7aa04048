"""One deadline for a whole run. What it cuts off is a skip, never a pass or an error."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

SPENT = "the budget was spent"
_DEADLINE = ContextVar("deadline", default=math.inf)


class OutOfBudget(BaseException):
    """No Exception, or it would be taken for the model's refusal of an input."""


@contextmanager
def within_budget(seconds: float | None) -> Iterator[None]:
    """It can only shorten the budget around it."""
    own = time.monotonic() + (math.inf if seconds is None else seconds)
    token = _DEADLINE.set(min(own, _DEADLINE.get()))
    try:
        yield
    finally:
        _DEADLINE.reset(token)


def budget_left() -> float:
    return _DEADLINE.get() - time.monotonic()


def check_budget() -> None:
    if budget_left() <= 0:
        raise OutOfBudget
