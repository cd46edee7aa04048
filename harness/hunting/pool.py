"""Several supervised children at work at once, each driven by a thread. It imports no torch."""

import pkgutil
import threading
from collections.abc import Callable
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any

from harness.supervisor.parent import Supervisor, wants_a_child

_CALLS_PER_CHILD = 250  # torch's caches only grow
_MEMORY = 6  # GiB


class Child:
    def __init__(self) -> None:
        wants_a_child({"isolate": True}, by_default=True)  # refuses a system that has none
        self._supervisor: Supervisor | None = None
        self._calls = 0

    def call(self, function: str, *args: Any) -> Any:
        """`function` is `module:name` in this package, so that only the child imports it."""
        self._calls += 1
        if self._calls % _CALLS_PER_CHILD == 0:
            self.close()
        self._supervisor = self._supervisor or Supervisor()
        return self._supervisor.run(partial(_call, function, *args), _MEMORY)

    def close(self) -> None:
        if self._supervisor:
            self._supervisor.close()
        self._supervisor = None


def until_done(jobs: int, work: Callable[[Child], bool], first: Child | None = None) -> None:
    """Each child does `work` for as long as that returns True."""
    is_over = threading.Event()

    def keep_going(child: Child) -> None:
        try:
            while not is_over.is_set() and work(child):
                pass
        finally:
            child.close()

    children = [first or Child(), *(Child() for _ in range(jobs - 1))]
    try:
        with ThreadPool(jobs) as pool:  # whose threads do not hold up an interrupt
            for _ in pool.imap_unordered(keep_going, children):
                pass
    finally:
        is_over.set()


def _call(function: str, *args: Any) -> Any:
    return pkgutil.resolve_name(f"{__package__}.{function}")(*args)
