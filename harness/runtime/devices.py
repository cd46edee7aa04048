"""Sharing a GPU among this user's processes, such as xdist's workers."""

import fcntl
import functools
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from harness.core.providers import Provider

_NVIDIAS = ("cuda", "tensorrt", "nvtensorrtrtx")
_GPU_PROVIDERS = (*_NVIDIAS, "rocm", "migraphx", "dml")
_CONTEXT_BYTES = 2**30  # what a process takes of the device before it loads a file
_BYTES_PER_STORED = 4  # for the weights, their copies and the values between them
_LEAST_FREE = 0.25  # of the device
_LOCKS = tempfile.gettempdir()  # read early: a supervised child gets a folder of its own


class DeviceMemory(NamedTuple):
    free: int
    total: int


class Device:
    """Processes use it side by side while it has room, and one at a time when it is short."""

    def __init__(self, name: str, is_nvidias: bool) -> None:
        self.name, self._is_nvidias = name, is_nvidias
        self._threads, self._depth, self._is_alone = threading.RLock(), 0, False

    def memory(self) -> DeviceMemory | None:
        """None if it cannot be asked. To ask NVML starts no context."""
        if not self._is_nvidias:
            return None
        import pynvml

        with suppress(pynvml.NVMLError):
            _start_nvml()
            if self.name.isdecimal():
                handle = pynvml.nvmlDeviceGetHandleByIndex(int(self.name))
            else:
                handle = pynvml.nvmlDeviceGetHandleByUUID(self.name)
            found = pynvml.nvmlDeviceGetMemoryInfo(handle)
            return DeviceMemory(found.free, found.total)
        return None

    def is_short(self, stored_bytes: int = 0) -> bool:
        needed, memory = _CONTEXT_BYTES + _BYTES_PER_STORED * stored_bytes, self.memory()
        return memory is not None and memory.free < max(needed, _LEAST_FREE * memory.total)

    @contextmanager
    def turn(self, stored_bytes: int = 0) -> Iterator[None]:
        """The wait does not count against a timeout. Whoever has a turn may take it again."""
        with self._threads:
            if not self._depth:
                self._is_alone = self.is_short(stored_bytes)
                fcntl.flock(self._lock, fcntl.LOCK_EX if self._is_alone else fcntl.LOCK_SH)
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1
                if not self._depth:
                    fcntl.flock(self._lock, fcntl.LOCK_UN)

    def wait_until_alone(self) -> bool:
        """For the rest of this turn. False if it was so already."""
        was_shared, self._is_alone = not self._is_alone, True
        if was_shared:
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        return was_shared

    @functools.cached_property
    def _lock(self) -> int:
        name = "".join(filter(str.isalnum, self.name))[:64]
        path = Path(_LOCKS, f"onnx-parity-gpu-{os.getuid()}-{name}.lock")
        return os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)


def device_of(provider: Provider) -> Device | None:
    """It has the same name in all processes that mean the same GPU. None if there is none."""
    if provider.name not in _GPU_PROVIDERS:
        return None
    number, is_nvidias = provider.own_options.get("device_id", "0"), provider.name in _NVIDIAS
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") if is_nvidias else None
    names = {str(n): name.strip() for n, name in enumerate(visible.split(","))} if visible else {}
    return _device(os.getpid(), names.get(number, number), is_nvidias)


@functools.cache
def _device(process: int, name: str, is_nvidias: bool) -> Device:
    return Device(name, is_nvidias)


@functools.cache
def _start_nvml() -> None:
    import pynvml

    pynvml.nvmlInit()
