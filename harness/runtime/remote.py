"""A file that is loaded in a worker, and what all runtimes that use one share."""

import functools
import sys
import weakref
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.arrays import Array, numpy_dtype
from harness.core.errors import FaultError, UnsupportedError, UsageError, one_line
from harness.core.findings import Code, Finding
from harness.core.providers import Provider
from harness.core.serving import PLAIN, Serving
from harness.core.wording import short_name
from harness.runtime.devices import device_of, freed_after, turn_on
from harness.runtime.process import Worker
from harness.runtime.refusals import refusal
from harness.runtime.session import AS_SHIPPED, Meanwhile, Outputs, Runs, Runtime, Session, Tuning
from harness.runtime.worker import REFERENCE, Message, RawTensor, flatten, to_raw, unflatten

_ON_THE_CPU = "CPUExecutionProvider"
# They overwrite each other's files, so the installed version need not be the one that runs.
_OTHER_BUILDS = ("gpu", "openvino", "directml", "migraphx", "qnn", "webgpu")


class InWorker(Runtime):
    def __init__(self, worker: Worker, serving: Serving = PLAIN, is_apart: bool = False) -> None:
        self.worker, self.python, self.serving = worker, worker.python, serving
        self._is_apart = is_apart

    @abstractmethod
    def request_for(self, provider: Provider, tuning: Tuning) -> dict[str, Any]:
        """Tells the worker how to load a file. Its `provider` must then be in use."""

    def versions(self) -> dict[str, str]:
        if self.python == sys.executable and not _has_another_build():
            return {}
        greeting = self.worker.greeting
        return {"onnxruntime": greeting["onnxruntime"], "runtime-numpy": greeting["numpy"]}

    def log(self) -> str:
        return self.worker.log() if self.worker.pid else ""

    @contextmanager
    def apart(self) -> Iterator[Runtime]:
        worker = Worker(self.python)
        try:
            yield type(self)(worker, self.serving, is_apart=True)
        finally:
            worker.stop()

    def kept_open(self, path: Path, provider: Provider, timeout: float, tuning: Tuning) -> Runs:
        worker, request = Worker(self.python), self.request_for(provider, tuning)
        try:
            session = RemoteSession(worker, path, request, timeout, None, device_of(provider))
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
        request, device = self.request_for(provider, tuning), device_of(provider)
        # A session apart may idle while a child verifies, so it has its turn only for each call.
        turn = turn_on(None if self._is_apart else device)
        with self.worker.lock, turn, freed_after(self.worker, device):
            try:
                yield RemoteSession(self.worker, path, request, timeout, while_loading, device)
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
        device: str | None,
    ) -> None:
        self._worker, self._path, self._request, self._timeout = worker, path, request, timeout
        self._provider, self._device = request["provider"], device
        self._load(meanwhile)

    def run(self, feeds: Mapping[str, Array]) -> Outputs:
        if self._worker.pid is None or self._worker.is_spent:  # by the previous input
            self._load()
        lengths, arrays = flatten([*feeds.values()])
        request = {"do": "run", "names": list(feeds), "lengths": lengths}
        reply, raws = self._ask(request, [*map(to_raw, arrays)], "run-error", "running")
        return unflatten(reply["lengths"], [*map(_from_raw, raws)])

    def provider_share(self) -> float | None:
        if self._provider == _ON_THE_CPU:
            return 1.0
        if self._worker.pid is None:
            return None
        total = sum((nodes := self.nodes_by_provider()).values())
        return nodes.get(self._provider, 0) / total if total else None

    def nodes_by_provider(self) -> dict[str, int]:
        return self._ask({"do": "nodes"}, [], "provider", "counting the nodes of")[0]["nodes"]

    def _load(self, meanwhile: Meanwhile = None) -> None:
        self._worker.start(self._request.get("options", {}).get("use_tf32") == "1")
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
        with turn_on(self._device):
            reply, results = self._worker.request(
                request, tensors, self._timeout, f"{doing} the file", meanwhile
            )
        if "misuse" in reply:
            raise UsageError(one_line(reply["misuse"]))
        if "unsupported" in reply:
            raise UnsupportedError(reply["unsupported"])
        if "error" in reply:
            # After an error of a device, such as CUDA's, only a new process can use it again.
            self._worker.is_spent |= self._provider not in (_ON_THE_CPU, REFERENCE)
            raise FaultError(refusal(code, doing, reply["error"], self._path))
        return reply, results


def _from_raw(raw: RawTensor) -> Array:
    return np.frombuffer(raw.data, numpy_dtype(raw.dtype)).reshape(raw.shape)


@functools.cache
def _has_another_build() -> bool:
    return any([*metadata.distributions(name=f"onnxruntime-{build}")] for build in _OTHER_BUILDS)
