"""The parent's handle on the worker: started on demand, and again after a crash or a hang."""

import atexit
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from harness.core.errors import FaultError, UsageError, one_line
from harness.core.files import as_path
from harness.core.findings import Finding
from harness.core.runtimes import ONNXRUNTIME, OtherRuntime
from harness.core.supervision import how_it_ended
from harness.core.threads import HUGE_PAGES
from harness.core.watchdog import Watchdog
from harness.runtime.worker import wire

_SCRIPT = str(Path(wire.__file__).with_name("__main__.py"))
_STARTUP_SECONDS = 120
_LOG_TAIL = 400
_DEFAULTS = {**HUGE_PAGES, "ORT_DISABLE_TELEMETRY": "1"}
_TF32 = "NVIDIA_TF32_OVERRIDE"  # read once, and all that TensorRT and older builds offer
_IMPORT_PATHS = ("PYTHONPATH", "PYTHONHOME")


class Worker:
    """Hold `lock` for as long as a session is open: the worker has one at a time."""

    def __init__(self, python: str, other: OtherRuntime | None = None) -> None:
        self.python, self.other = python, other
        self.title = other.title if other else ONNXRUNTIME
        self.lock = threading.RLock()
        self._greeting: dict[str, Any] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self._watchdog: Watchdog | None = None
        self._allows_tf32 = False
        self.is_spent = False  # a device's error has left it unfit for another file

    @property
    def greeting(self) -> dict[str, Any]:
        """The versions and the providers of the worker's environment."""
        with self.lock:
            if not self._greeting:
                self.start()
        return self._greeting

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self, allows_tf32: bool = False) -> None:
        """A worker that died while idle is replaced here, so that no file gets the blame."""
        if self.is_spent or allows_tf32 != self._allows_tf32:
            self.stop()
        self.is_spent, self._allows_tf32 = False, allows_tf32
        if self._process is not None:
            with suppress(FaultError):
                self.request({"do": "hello"}, [], _STARTUP_SECONDS, "idling")
                return
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 closed by stop()
        environment = {**_DEFAULTS, **os.environ, _TF32: "0"}
        if allows_tf32:
            del environment[_TF32]
        if self.python != sys.executable:  # or it would import this environment's packages
            environment = {k: v for k, v in environment.items() if k not in _IMPORT_PATHS}
        try:
            # A fresh interpreter: a fork would hang on the threads that torch has started.
            self._process = subprocess.Popen(
                [self.python, _SCRIPT, *([self.other.adapter] if self.other else [])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=environment,
            )
            self._watchdog = Watchdog(self._process.kill)
            self._greeting = self.request({"do": "hello"}, [], _STARTUP_SECONDS, "starting")[0]
        except (FaultError, OSError, ValueError, LookupError) as error:
            self.stop()
            self._log.close()
            raise UsageError(
                f"Cannot run {self.title} with {self.python}, which must be a Python that has "
                f"numpy and {self.title}: {error}"
            ) from None

    def stop(self) -> None:
        process, self._process = self._process, None
        if self._watchdog is not None:
            self._watchdog.dismiss()
        if process is not None:
            process.kill()
            process.wait()
            for stream in (process.stdin, process.stdout, self._log):
                with suppress(OSError):
                    if stream is not None:
                        stream.close()

    def request(
        self,
        header: dict[str, Any],
        tensors: list[wire.RawTensor],
        timeout: float,
        doing: str,
        meanwhile: Callable[[], object] | None = None,
    ) -> wire.Message:
        """Raises FaultError with a `crash` or `timeout` finding, and leaves the worker stopped.

        `meanwhile` is work to do here while the worker does its own. It must raise nothing.
        """
        process, watchdog = self._process, self._watchdog
        assert process and process.stdin and process.stdout and watchdog, "call start() first"  # noqa: PT018
        watchdog.allow(timeout)
        try:
            wire.send(process.stdin, header, tensors)
            if meanwhile is not None:
                watchdog.allow()  # our own work does not count against the worker
                meanwhile()
                watchdog.allow(timeout)
            return wire.receive(process.stdout)
        except (EOFError, OSError):
            if watchdog.has_barked:
                message = f"{self.title} was stopped after {timeout:g} s of {doing}"
                finding = Finding("timeout", "model", message, cause="runtime-died")
            else:
                finding = Finding(
                    "crash",
                    "model",
                    f"{self.title} {self._last_words(process, doing)}",
                    cause="runtime-died",
                )
            self.stop()
            raise FaultError(finding) from None
        except BaseException:
            self.stop()  # half a message may be on the wire
            raise
        finally:
            watchdog.allow()

    def _last_words(self, process: "subprocess.Popen[bytes]", doing: str) -> str:
        hint = ", as when memory runs out" if process.wait() == -signal.SIGKILL else ""
        return f"{how_it_ended(process.wait())} while {doing}{hint}{self.log_tail()}"

    def log_tail(self) -> str:
        assert self._log is not None
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL))
        tail = one_line(self._log.read().decode(errors="replace"))
        return f". Its log ends: ...{tail}" if tail else ""

    def log(self) -> str:
        assert self._log is not None
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def clear_log(self) -> None:
        if self._log is not None:
            self._log.seek(0)
            self._log.truncate()


_workers: dict[tuple[int, str], Worker] = {}


def shared_worker(python: object = None) -> Worker:
    """One for each interpreter, and process: a forked child must not use its parent's pipes."""
    executable = sys.executable if python is None else find_python(python, "The runtime's Python")
    return _workers.setdefault((os.getpid(), executable), Worker(executable))


def worker_of(other: OtherRuntime) -> Worker:
    return _workers.setdefault((os.getpid(), other.name), Worker(sys.executable, other))


def find_python(given: object, role: str) -> str:
    """An interpreter, or the folder of an environment. A symlink must stay unresolved."""
    path = as_path(given, role)
    for candidate in (path / "bin" / "python", path / "Scripts" / "python.exe", path):
        if found := shutil.which(candidate):
            return str(Path(found).absolute())
    raise UsageError(f"{role}, {path}, is no program and no environment's folder.")


@atexit.register
def stop_workers() -> None:
    for (owner, _), running in _workers.items():
        if owner == os.getpid():
            running.stop()
