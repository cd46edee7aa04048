"""A file that is loaded in a worker, and what all runtimes that use one share."""

import os
import sys
import tempfile
import weakref
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from harness.core.arrays import Array, numpy_dtype
from harness.core.errors import FaultError, UnsupportedError
from harness.core.findings import Code, Finding
from harness.core.providers import Provider
from harness.core.wording import short_name
from harness.runtime.process import Worker
from harness.runtime.refusals import refusal
from harness.runtime.session import AS_SHIPPED, Meanwhile, Outputs, Runs, Runtime, Session, Tuning
from harness.runtime.worker import Message, RawTensor, flatten, to_raw, unflatten

_GPU_PROVIDERS = ("cuda", "tensorrt", "nvtensorrtrtx", "rocm", "migraphx", "dml")

_ON_THE_CPU = "CPUExecutionProvider"

_LOCKS = tempfile.gettempdir()  # read early: a supervised child gets a folder of its own


class InWorker(Runtime):
    def __init__(self, worker: Worker) -> None:
        self.worker, self.python = worker, worker.python

    @abstractmethod
    def request_for(self, provider: Provider, tuning: Tuning) -> dict[str, Any]:
        """Tells the worker how to load a file. Its `provider` must then be in use."""

    def versions(self) -> dict[str, str]:
        if self.python == sys.executable:
            return {}
        greeting = self.worker.greeting
        return {"onnxruntime": greeting["onnxruntime"], "runtime-numpy": greeting["numpy"]}

    def log(self) -> str:
        return self.worker.log() if self.worker.pid else ""

    @contextmanager
    def apart(self) -> Iterator[Runtime]:
        worker = Worker(self.python)
        try:
            yield type(self)(worker)
        finally:
            worker.stop()

    def kept_open(self, path: Path, provider: Provider, timeout: float, tuning: Tuning) -> Runs:
        worker, request = Worker(self.python), self.request_for(provider, tuning)
        try:
            session = RemoteSession(worker, path, request, timeout, None)
        except BaseException:
            worker.stop()
            raise
        weakref.finalize(session, worker.stop)
        return session

    @contextmanager
    def open(
        self,
        path: Path,
        provider: Provider,
        timeout: float,
        tuning: Tuning = AS_SHIPPED,
        while_loading: Meanwhile = None,
    ) -> Iterator[Session]:
        request = self.request_for(provider, tuning)
        with self.worker.lock, _turn_on_the_device(provider):
            try:
                yield RemoteSession(self.worker, path, request, timeout, while_loading)
            finally:
                if self.worker.pid is not None:
                    with suppress(FaultError):
                        self.worker.request({"do": "close"}, [], timeout, "closing the file")


class RemoteSession:
    def __init__(
        self,
        worker: Worker,
        path: Path,
        request: dict[str, Any],
        timeout: float,
        meanwhile: Meanwhile,
    ) -> None:
        self._worker, self._path, self._request, self._timeout = worker, path, request, timeout
        self._provider, self._has_failed = request["provider"], False
        self._load(meanwhile)

    def run(self, feeds: Mapping[str, Array]) -> Outputs:
        # The previous input may have ended the worker, or left a provider refusing all others.
        if self._worker.pid is None or (self._has_failed and self._provider != _ON_THE_CPU):
            self._load()
        self._has_failed = True
        lengths, arrays = flatten([*feeds.values()])
        request = {"do": "run", "names": list(feeds), "lengths": lengths}
        reply, raws = self._ask(request, [*map(to_raw, arrays)], "run-error", "running")
        self._has_failed = False
        return unflatten(reply["lengths"], [*map(_from_raw, raws)])

    def provider_share(self) -> float | None:
        if self._provider == _ON_THE_CPU:
            return 1.0
        if self._worker.pid is None:
            return None
        nodes = self._ask({"do": "nodes"}, [], "provider", "counting the nodes of")[0]["nodes"]
        total = sum(nodes.values())
        return nodes.get(self._provider, 0) / total if total else None

    def _load(self, meanwhile: Meanwhile = None) -> None:
        self._worker.start()
        self._worker.clear_log()
        request = self._request | {"path": str(self._path.absolute())}
        given = self._ask(request, [], "load-error", "loading", meanwhile)[0]["providers"]
        if self._provider not in given:
            text = f"onnxruntime could not start {self._provider}, and offered {', '.join(given)}"
            raise FaultError(
                Finding("provider", short_name(self._provider), text + self._worker.log_tail())
            )

    def _ask(
        self,
        request: dict[str, Any],
        tensors: list[RawTensor],
        code: Code,
        doing: str,
        meanwhile: Meanwhile = None,
    ) -> Message:
        reply, results = self._worker.request(
            request, tensors, self._timeout, f"{doing} the file", meanwhile
        )
        if "unsupported" in reply:
            raise UnsupportedError(reply["unsupported"])
        if "error" in reply:
            raise FaultError(refusal(code, doing, reply["error"], self._path))
        return reply, results


def _from_raw(raw: RawTensor) -> Array:
    return np.frombuffer(raw.data, numpy_dtype(raw.dtype)).reshape(raw.shape)


def _turn_on_the_device(provider: Provider) -> AbstractContextManager[object]:
    """One session at a time on a GPU, across this user's processes: none runs out of memory
    because of another, and the wait does not count against its timeout."""
    if provider.name not in _GPU_PROVIDERS:
        return nullcontext()
    user = os.getuid() if hasattr(os, "getuid") else ""
    return FileLock(Path(_LOCKS, f"onnx-parity-gpu-{user}.lock"))
