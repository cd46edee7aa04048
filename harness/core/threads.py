"""How much of the machine this process may use, and how its threads take turns."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# For a process that we start. Work on large tensors is mostly page faults without it.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


_turns: dict[int, threading.RLock] = {}  # by process: a fork may start while another thread has it


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """An export and an eager run change the state of the whole process, and put it back after."""
    with _turns.setdefault(os.getpid(), threading.RLock()):
        yield


def thread_budget() -> int | None:
    """Under xdist, the workers share the cores. Elsewhere there is no limit of ours."""
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT") or 0)
    return max(1, _cores() // workers) if workers else None


def usable_cores() -> int:
    return thread_budget() or _cores()


def _cores() -> int:
    # In a container, the machine may have far more cores than this process can run on.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
