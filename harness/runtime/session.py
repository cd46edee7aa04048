"""An ONNX file loaded in the worker, on the provider that was asked for and no other."""

import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx
from filelock import FileLock

from harness.core.arrays import Array, numpy_dtype
from harness.core.errors import FaultError, UnsupportedError
from harness.core.findings import Code, Finding
from harness.core.threads import thread_budget
from harness.runtime.process import Worker
from harness.runtime.providers import CPU, Provider
from harness.runtime.refusals import refusal
from harness.runtime.worker import Message, RawTensor, to_raw

Work = Callable[[], object] | None

_GPU_PROVIDERS = ("cuda", "tensorrt", "nvtensorrtrtx", "rocm", "migraphx", "dml")
_PROBE_SECONDS = 120
_PROBE_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
probe (float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }
"""


@dataclass(frozen=True)
class Tuning:
    """onnxruntime's graph optimisations, where they are not to be the default ones."""

    level: str | None = None
    disabled: tuple[str, ...] = ()
    verbose: bool = False


AS_SHIPPED, UNOPTIMISED = Tuning(), Tuning("ORT_DISABLE_ALL")


class Runs(Protocol):
    def run(self, feeds: Mapping[str, Array]) -> list[Array | list[Array]]: ...


class Session:
    """A failure is raised as a FaultError, and a dtype that cannot be fed as UnsupportedError."""

    def __init__(
        self,
        worker: Worker,
        path: Path,
        provider: Provider,
        timeout: float,
        tuning: Tuning,
        while_loading: Work = None,
    ) -> None:
        self._worker, self._path, self._provider, self._timeout = worker, path, provider, timeout
        self._tuning, self._has_failed = tuning, False
        self._load(while_loading)

    def run(self, feeds: Mapping[str, Array]) -> list[Array | list[Array]]:
        """The outputs in graph order. A sequence output is a list."""
        # The previous input may have ended the worker, or left a provider refusing all others.
        if self._worker.pid is None or (self._has_failed and self._provider.name != "cpu"):
            self._load()
        self._has_failed = True
        tensors = [to_raw(array) for array in feeds.values()]
        reply, raws = self._ask(
            {"do": "run", "names": list(feeds)}, tensors, "run-error", "running"
        )
        self._has_failed = False
        arrays = map(_from_raw, raws)
        return [
            next(arrays) if length is None else [next(arrays) for _ in range(length)]
            for length in reply["lengths"]
        ]

    def provider_share(self) -> float | None:
        """The share of the nodes that the provider took, or None if that cannot be known."""
        if self._provider.name == "cpu":
            return 1.0
        if self._worker.pid is None:
            return None
        nodes = self._ask({"do": "nodes"}, [], "provider", "counting the nodes of")[0]["nodes"]
        total = sum(nodes.values())
        return nodes.get(self._provider.runtime_name(self._worker), 0) / total if total else None

    def _load(self, meanwhile: Work = None) -> None:
        self._worker.start()
        self._worker.clear_log()
        wanted = self._provider.runtime_name(self._worker)
        request = {
            "do": "open",
            "path": str(self._path.absolute()),
            "provider": wanted,
            "options": self._provider.all_options,
            "threads": thread_budget() or 0,  # 0 leaves the choice to onnxruntime
            **asdict(self._tuning),
        }
        given = self._ask(request, [], "load-error", "loading", meanwhile)[0]["providers"]
        if wanted not in given:
            message = f"onnxruntime could not start {wanted}, and offered {', '.join(given)}"
            message += self._worker.log_tail()
            raise FaultError(Finding("provider", self._provider.name, message))

    def _ask(
        self,
        request: dict[str, Any],
        tensors: list[RawTensor],
        code: Code,
        doing: str,
        meanwhile: Work = None,
    ) -> Message:
        reply, results = self._worker.request(
            request, tensors, self._timeout, f"{doing} the file", meanwhile
        )
        if "unsupported" in reply:
            raise UnsupportedError(reply["unsupported"])
        if "error" in reply:
            raise FaultError(refusal(code, doing, reply["error"], self._path))
        return reply, results


@contextmanager
def open_session(
    worker: Worker,
    path: Path,
    provider: Provider,
    timeout: float,
    tuning: Tuning = AS_SHIPPED,
    while_loading: Work = None,
) -> Iterator[Session]:
    with worker.lock, _turn_on_the_device(provider):
        try:
            yield Session(worker, path, provider, timeout, tuning, while_loading)
        finally:
            if worker.pid is not None:
                with suppress(FaultError):
                    worker.request({"do": "close"}, [], timeout, "closing the file")


@functools.cache
def why_unavailable(worker: Worker, provider: Provider) -> str | None:
    """None if the provider really runs a graph. Being listed proves nothing."""
    name = provider.runtime_name(worker)
    if name not in worker.greeting["providers"]:
        return f"this build of onnxruntime has no {name}"
    if provider == CPU:
        return None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "probe.onnx")
        onnx.save(onnx.parser.parse_model(_PROBE_GRAPH), path)
        try:
            with open_session(worker, path, provider, _PROBE_SECONDS) as session:
                session.run({"x": np.eye(2, dtype=np.float32)})
        except FaultError as fault:
            return f"{name} does not work here: {fault}"
    return None


def _turn_on_the_device(provider: Provider) -> AbstractContextManager[object]:
    """One session at a time on a GPU, across this user's processes: none runs out of memory
    because of another, and the wait does not count against its timeout."""
    if provider.name not in _GPU_PROVIDERS:
        return nullcontext()
    user = os.getuid() if hasattr(os, "getuid") else ""
    return FileLock(Path(tempfile.gettempdir(), f"onnx-parity-gpu-{user}.lock"))


def _from_raw(raw: RawTensor) -> Array:
    return np.frombuffer(raw.data, numpy_dtype(raw.dtype)).reshape(raw.shape)
