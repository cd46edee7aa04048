"""Runs are timed in the worker, so that the pipe is not counted."""

import time
from collections.abc import Callable


def timed(work: Callable[[], object], count: int) -> list[float]:
    seconds = []
    for _ in range(count):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return seconds
