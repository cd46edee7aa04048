"""The parent's handle on the worker: started on demand, and again after a crash or a hang."""

import atexit
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import IO, Any

from harness.errors import FaultError, UsageError, one_line
from harness.findings import Finding
from harness.runtime import worker

_STARTUP_SECONDS = 120
_LOG_TAIL = 400


class Worker:
    """Hold `lock` for as long as a session is open: the worker has one at a time."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.greeting: dict[str, Any] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self) -> None:
        if self._process is not None and self._process.poll() is None:
            return
        self.stop()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 closed by stop()
        # A fresh interpreter: a fork would hang on the threads that torch has started.
        self._process = subprocess.Popen(
            [sys.executable, worker.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "NVIDIA_TF32_OVERRIDE": "0"},
        )
        try:
            self.greeting = self.request({"do": "hello"}, [], _STARTUP_SECONDS, "starting")[0]
        except FaultError as fault:
            raise UsageError(f"onnxruntime does not work in this environment: {fault}") from None

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.wait()
            for stream in (process.stdin, process.stdout, self._log):
                with suppress(OSError):
                    if stream is not None:
                        stream.close()

    def request(
        self, header: dict[str, Any], tensors: list[worker.RawTensor], timeout: float, doing: str
    ) -> worker.Message:
        """Raises FaultError with a `crash` or `timeout` finding, and leaves the worker stopped."""
        process = self._process
        assert process and process.stdin and process.stdout, "call start() first"  # noqa: PT018
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            process.kill()

        timer = threading.Timer(min(timeout, threading.TIMEOUT_MAX), expire)
        timer.daemon = True
        timer.start()
        try:
            worker.send(process.stdin, header, tensors)
            return worker.receive(process.stdout)
        except (EOFError, OSError):
            if expired.is_set():
                message = f"onnxruntime was stopped after {timeout:g} s of {doing}"
                finding = Finding("timeout", "model", message)
            else:
                finding = Finding(
                    "crash", "model", f"onnxruntime {self._last_words(process, doing)}"
                )
            self.stop()
            raise FaultError(finding) from None
        except BaseException:
            self.stop()  # half a message may be on the wire
            raise
        finally:
            timer.cancel()

    def _last_words(self, process: "subprocess.Popen[bytes]", doing: str) -> str:
        code = process.wait()
        names = {-member.value: member.name for member in signal.Signals}
        how = f"was killed by {names[code]}" if code in names else f"exited with code {code}"
        assert self._log is not None
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL))
        tail = one_line(self._log.read().decode(errors="replace"))
        return f"{how} while {doing}" + (f". Its log ends: {tail}" if tail else "")

    def clear_log(self) -> None:
        if self._log is not None:
            self._log.seek(0)
            self._log.truncate()


_workers: dict[int, Worker] = {}


def shared_worker() -> Worker:
    """One per process. A forked child must not talk over its parent's pipes."""
    return _workers.setdefault(os.getpid(), Worker())


atexit.register(lambda: shared_worker().stop())
