"""Sharing a GPU among this user's processes, such as xdist's workers."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from harness.core.providers import Provider
from harness.runtime.process import Worker

_NVIDIAS = ("cuda", "tensorrt", "nvtensorrtrtx")
_GPU_PROVIDERS = (*_NVIDIAS, "rocm", "migraphx", "dml")
_IDLE_CONTEXTS = 2  # each holds some hundreds of MB of the device

_LOCKS = tempfile.gettempdir()  # read early: a supervised child gets a folder of its own
_keepers: set[tuple[int | None, str]] = set()


def device_of(provider: Provider) -> str | None:
    """The same for all processes that mean the same GPU. None if there is none to share."""
    if provider.name not in _GPU_PROVIDERS:
        return None
    number = provider.own_options.get("device_id", "0")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") if provider.name in _NVIDIAS else None
    names = {str(n): name.strip() for n, name in enumerate(visible.split(","))} if visible else {}
    return "".join(filter(str.isalnum, names.get(number, number)))[:64]


def turn_on(device: str | None) -> AbstractContextManager[object]:
    """One process at a time: none runs out of memory because of another, and the wait does not
    count against its timeout. Whoever has the turn may take it again."""
    return nullcontext() if device is None else FileLock(_lock(device), is_singleton=True)


@contextmanager
def freed_after(worker: Worker, device: str | None) -> Iterator[None]:
    """Only the end of a process frees its context, so all but a few workers end after a file."""
    try:
        yield
    finally:
        if device is not None and worker.pid is not None and not _may_stay(worker, device):
            worker.stop()


def _may_stay(worker: Worker, device: str) -> bool:
    if (key := (worker.pid, device)) in _keepers:
        return True
    for seat in range(_IDLE_CONTEXTS):
        with suppress(Timeout):
            lock = FileLock(_lock(f"{device}-idle{seat}"), timeout=0, thread_local=False)
            worker.until_it_stops.enter_context(lock)
            worker.until_it_stops.callback(_keepers.discard, key)
            _keepers.add(key)
            return True
    return False


def _lock(name: str) -> Path:
    user = os.getuid() if hasattr(os, "getuid") else ""
    return Path(_LOCKS, f"onnx-parity-gpu-{user}-{name}.lock")
