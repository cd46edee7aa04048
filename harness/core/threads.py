"""How many threads this process may use."""

import os


def thread_budget() -> int | None:
    """Under xdist, the workers share the cores. Elsewhere there is no limit of ours."""
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT") or 0)
    if not workers:
        return None
    # In a container, the machine may have far more cores than this process can run on.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // workers)
