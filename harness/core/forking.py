"""Work in a fork of this process, which starts with all its objects and costs no copy."""

import faulthandler
import os
import pickle
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.005


class Fork(Generic[T]):
    """It is killed after `seconds`. The work must not use torch's threads, which a fork lacks."""

    def __init__(self, work: Callable[[], T], seconds: float) -> None:
        self._answer = tempfile.TemporaryFile()  # noqa: SIM115 closed by close()
        self._exit_code: int | None = None
        for stream in (sys.stdout, sys.stderr):  # or both processes would write what is buffered
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about locks that threads hold: `seconds` ends that
            self._pid = os.fork()
        if not self._pid:
            try:
                faulthandler.disable()
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8))
                self._answer.write(pickle.dumps(work()))
                self._answer.flush()
            finally:
                os._exit(0)

    @property
    def is_running(self) -> bool:
        if self._exit_code is None and (ended := os.waitpid(self._pid, os.WNOHANG))[0]:
            self._exit_code = os.waitstatus_to_exitcode(ended[1])
        return self._exit_code is None

    def wait(self, between: Callable[[], None] = lambda: None) -> int:
        """Its exit code. `between` may end the wait by raising."""
        while self.is_running:
            between()
            time.sleep(_POLL_SECONDS)
        assert self._exit_code is not None
        return self._exit_code

    def result(self) -> T | None:
        """None if the work raised, or did not get to its end."""
        if self.wait():
            return None
        self._answer.seek(0)
        with suppress(EOFError, pickle.UnpicklingError):
            return pickle.load(self._answer)
        return None

    def close(self) -> None:
        if self.is_running:
            os.kill(self._pid, signal.SIGKILL)
            self.wait()
        self._answer.close()
