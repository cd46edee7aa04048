"""Keeping an exporter's chatter out of the user's output. Its errors arrive as exceptions."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any
from unittest import mock


@contextmanager
def quiet() -> Iterator[None]:
    """What the user's other threads print or log meanwhile still comes out."""
    this, is_enabled = threading.current_thread(), logging.Logger.isEnabledFor

    def is_enabled_elsewhere(logger: logging.Logger, level: int) -> bool:
        return threading.current_thread() is not this and is_enabled(logger, level)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(logging.Logger, "isEnabledFor", is_enabled_elsewhere))
        if all(thread is this or thread.daemon for thread in threading.enumerate()):
            _close_descriptors(stack)
        stack.enter_context(redirect_stdout(_Muffled(sys.stdout)))
        stack.enter_context(redirect_stderr(_Muffled(sys.stderr)))
        yield


def _close_descriptors(stack: ExitStack) -> None:
    """The TorchScript exporter prints whole graphs and warnings from C++, past sys.stdout."""
    sink = os.open(os.devnull, os.O_WRONLY)
    stack.callback(os.close, sink)
    for number, stream in ((1, sys.stdout), (2, sys.stderr)):
        if stream is not None:
            with suppress(BrokenPipeError):
                stream.flush()
            original = os.dup(number)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, number)
            os.dup2(sink, number)


class _Muffled:
    """Drops what the thread that made it writes."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._owner = stream, threading.current_thread()

    def write(self, text: str) -> int:
        is_dropped = self._stream is None or threading.current_thread() is self._owner
        return len(text) if is_dropped else self._stream.write(text)

    def flush(self) -> None:
        if self._stream is not None and threading.current_thread() is not self._owner:
            self._stream.flush()

    def isatty(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
