"""A file that is loaded in a worker, and what all runtimes that use one share."""

import tempfile
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from glob import escape
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx

from harness.core.arrays import Array, numpy_dtype
from harness.core.budget import OutOfBudget, budget_left, check_budget
from harness.core.errors import FaultError, UnsupportedError, UsageError, one_line
from harness.core.findings import Code, Finding
from harness.core.providers import Provider
from harness.core.room import ROOM
from harness.core.serving import PLAIN, SessionConfig
from harness.core.wording import short_name
from harness.runtime.devices import Device, device_of
from harness.runtime.process import Worker
from harness.runtime.refusals import refusal
from harness.runtime.session import AS_SHIPPED, Meanwhile, Outputs, Runtime, Session, Tuning
from harness.runtime.worker.wire import REFERENCE, Message, RawTensor, flatten, to_raw, unflatten

T = TypeVar("T")

PROBE_SECONDS = 120
_GRACE = 1  # seconds beyond the budget, for a run that is under way
_ON_THE_CPU = "CPUExecutionProvider"
_PROBE_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
probe (float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }
"""


class InWorker(Runtime):
    def __init__(
        self, worker: Worker, serving: SessionConfig = PLAIN, is_apart: bool = False
    ) -> None:
        self.worker, self.python, self.serving = worker, worker.python, serving
        self._is_apart = is_apart

    @abstractmethod
    def request_for(self, provider: Provider, tuning: Tuning) -> dict[str, Any]:
        """Tells the worker how to load a file. Its `provider` must then be in use."""

    def python_for(self, provider: Provider) -> str:
        return self.python

    def why_it_runs_nothing(self, provider: Provider) -> str | None:
        """None if it really runs a graph. Being installed proves nothing."""
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(onnx.parser.parse_model(_PROBE_GRAPH), path := Path(folder, "probe.onnx"))
            try:
                with self.open(path, provider, PROBE_SECONDS) as session:
                    session.run({"x": np.eye(2, dtype=np.float32)})
            except FaultError as fault:
                return f"{self.name_of(provider)} does not work here: {fault}"
        return None

    def log(self) -> str:
        return self.worker.log() if self.worker.pid else ""

    @contextmanager
    def apart(self) -> Iterator[Runtime]:
        worker = Worker(self.python, self.worker.other)
        try:
            yield type(self)(worker, self.serving, is_apart=True)
        finally:
            worker.stop()

    def kept_open(self, path: Path, provider: Provider, timeout: float, tuning: Tuning) -> Session:
        worker, request = Worker(self.python, self.worker.other), self.request_for(provider, tuning)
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
        with self.worker.lock, _turn_on(None if self._is_apart else device, path):
            try:
                yield RemoteSession(self.worker, path, request, timeout, while_loading, device)
            finally:
                if self.worker.pid is not None:
                    with suppress(FaultError):
                        self.worker.request({"do": "close"}, [], timeout, "closing the file")
                if device and device.is_short():
                    self.worker.stop()  # only the end of a process frees its context


def _turn_on(device: Device | None, path: Path) -> AbstractContextManager[None]:
    if device is None:
        return nullcontext()
    return device.turn(
        sum(file.stat().st_size for file in path.parent.glob(f"{escape(path.name)}*"))
    )


class RemoteSession:
    def __init__(
        self,
        worker: Worker,
        path: Path,
        request: dict[str, Any],
        timeout: float,
        meanwhile: Meanwhile,
        device: Device | None,
    ) -> None:
        self._worker, self._path, self._request, self._timeout = worker, path, request, timeout
        self.precision: str | None = None
        self.threads: int | None = None
        self._is_unfit = False  # for another input, until it is loaded again
        self._provider, self._device = request["provider"], device
        self._is_inherited = worker.other is not None and worker.pid is not None
        self._with_room(lambda: self._load(meanwhile))

    def run(self, feeds: Mapping[str, Array]) -> Outputs:
        reply, raws = self._with_room(lambda: self._send(feeds, {}))
        self._is_inherited = False
        return unflatten(reply["lengths"], [*map(_from_raw, raws)])

    def seconds(self, feeds: Mapping[str, Array], count: int) -> list[float]:
        return list(self._with_room(lambda: self._send(feeds, {"timed": count}))[0]["seconds"])

    def _with_room(self, work: Callable[[], T]) -> T:
        """That others have filled the device is no fault of this file, so it gets it alone. Nor is
        a process that an earlier file has spoilt, so an early crash must recur in a new one."""
        with _turn_on(device := self._device, self._path):
            try:
                return work()
            except FaultError as fault:
                was_inherited, self._is_inherited = self._is_inherited, False
                if was_inherited and fault.finding.code == "crash":
                    return work()
                is_full = device and (fault.finding.cause == "out-of-memory" or device.is_short())
                if not (device and is_full):
                    raise
                self._worker.stop()
                if not device.wait_until_alone():
                    raise
            return work()

    def _send(self, feeds: Mapping[str, Array], how: dict[str, Any]) -> Message:
        if self._worker.pid is None or self._worker.is_spent or self._is_unfit:
            self._load()
        lengths, arrays = flatten([*feeds.values()])
        request = {"do": "run", "names": list(feeds), "lengths": lengths, **how}
        # A device's driver maps far more than it uses.
        request |= {"room": ROOM.get()} if self._provider == _ON_THE_CPU else {}
        # After an error or an empty tensor, OpenVINO gives the next input stale values.
        self._is_unfit = bool(self._worker.other) and not all(array.size for array in arrays)
        return self._ask(request, [*map(to_raw, arrays)], "run-error", "running")

    def provider_share(self) -> float | None:
        if self._provider == _ON_THE_CPU:
            return 1.0
        if self._worker.pid is None or self._worker.other:
            return None
        total = sum((nodes := self.nodes_by_provider()).values())
        return nodes.get(self._provider, 0) / total if total else None

    def nodes_by_provider(self) -> dict[str, int]:
        return self._ask({"do": "nodes"}, [], "provider", "counting the nodes of")[0]["nodes"]

    def _load(self, meanwhile: Meanwhile = None) -> None:
        self._worker.start(self._request.get("options", {}).get("use_tf32") == "1")
        self._worker.clear_log()
        self._is_unfit = False
        request = self._request | {"path": str(self._path.absolute())}
        reply = self._ask(request, [], "load-error", "loading", meanwhile)[0]
        given, self.precision = reply["providers"], reply.get("precision")
        self.threads = reply.get("threads") or self._request.get("threads")
        if self._provider not in given:
            text = f"onnxruntime could not start {self._provider}, and offered {', '.join(given)}"
            raise FaultError(
                Finding(
                    "provider",
                    short_name(self._provider),
                    text + self._worker.log_tail(),
                    cause="unavailable",
                )
            )

    def _ask(
        self,
        request: dict[str, Any],
        tensors: list[RawTensor],
        code: Code,
        doing: str,
        meanwhile: Meanwhile = None,
    ) -> Message:
        check_budget()
        timeout = min(self._timeout, budget_left() + _GRACE)
        try:
            reply, results = self._worker.request(
                request, tensors, timeout, f"{doing} the file", meanwhile
            )
        except FaultError as fault:
            if fault.finding.code == "timeout" and timeout < self._timeout:
                raise OutOfBudget from None
            raise
        if "misuse" in reply:
            raise UsageError(one_line(reply["misuse"]))
        if "unsupported" in reply:
            raise UnsupportedError(reply["unsupported"])
        if "error" in reply:
            # After an error of a device, such as CUDA's, only a new process can use it again.
            other = self._worker.other
            self._is_unfit = other is not None
            self._worker.is_spent |= not other and self._provider not in (_ON_THE_CPU, REFERENCE)
            is_logged = other and other.logs_why and code == "load-error"
            text = reply["error"] + (self._worker.log_tail() if is_logged else "")
            raise FaultError(refusal(code, doing, text, self._path, other))
        return reply, results


def _from_raw(raw: RawTensor) -> Array:
    return np.frombuffer(raw.data, numpy_dtype(raw.dtype)).reshape(raw.shape)
