"""What the command shows beside its results: colour, and a line that says what is under way."""

import logging
import math
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from harness.core.progress import FOUND, LOG

_LOG_SECONDS = 30  # between lines in a file or a pipe, which keeps each one
_TICK_SECONDS = 1
_PATIENCE = 3  # seconds that an error waits for its verdict, before it is shown ahead of it
_ERASE = "\r\x1b[K"
_RED, _GREEN, _YELLOW, _DIM = 31, 32, 33, 2
_STYLES = (
    (re.compile(r"(?<=\]: )warning(?=: )|^warnings?(?=:)|^known(?=:)", re.MULTILINE), _YELLOW),
    (
        re.compile(r"(?<=\]: )[a-z-]+(?=: )|^failed(?=:)|No check ran|not passed", re.MULTILINE),
        _RED,
    ),
    (re.compile(r"(?<=: )ok(?= \()"), _GREEN),
    (re.compile(r"(?<=^  )[a-z]+(?= +\S)", re.MULTILINE), _DIM),
)

READER_HAS_LEFT = threading.Event()
_shown: list["_Status"] = []


def say(*lines: str) -> None:
    text = "\n".join(lines)
    if _is_terminal(sys.stdout) and not os.environ.get("NO_COLOR"):
        for pattern, style in _STYLES:
            text = pattern.sub(f"\x1b[{style}m\\g<0>\x1b[0m", text)
    for status in _shown:
        status.rest()
    try:
        print(text, flush=True)
    except BrokenPipeError:  # as with `| head`: the work goes on, so that its files are written
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        READER_HAS_LEFT.set()


def say_aside(text: str) -> None:
    with suppress(BrokenPipeError):
        print(text, file=sys.stderr, flush=True)


def working_on(label: str) -> None:
    for status in _shown:
        status.label = f"{label}: "


def early_error() -> str | None:
    """The first that the case under way has shown."""
    return next(filter(None, (status.found for status in _shown)), None)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Steps go to stderr. The notes, which are logged as warnings, are printed with the result."""
    status, level = _Status(), LOG.level
    LOG.addHandler(status)
    LOG.setLevel(logging.DEBUG)
    propagates, LOG.propagate = LOG.propagate, False  # the user's code may set up logging
    _shown.append(status)
    try:
        yield
    finally:
        _shown.remove(status)
        LOG.removeHandler(status)
        LOG.setLevel(level)
        LOG.propagate = propagates
        status.close()


class _Status(logging.Handler):
    """It has its own copy of stderr, which is silenced while an exporter runs."""

    def __init__(self) -> None:
        super().__init__()
        self.label, self._doing, self._since = "", "", time.monotonic()
        self._is_live, self._done = _is_terminal(sys.stderr), threading.Event()
        self._number: int | None = None
        self.found: str | None = None
        self._due = math.inf
        self._logged = self._since
        with suppress(OSError, AttributeError):  # a stream that is no file gets no progress
            self._number = os.dup(sys.stderr.fileno())
        self._ticker = threading.Thread(target=self._tick, daemon=True)
        self._ticker.start()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.INFO:
            self.rest()
            say_aside(record.getMessage())
        elif record.levelno == logging.DEBUG:
            self._doing = record.getMessage()
        elif record.levelno == FOUND and self.label and not self.found:  # a hunt has no label
            self.found, self._due = record.getMessage(), time.monotonic() + _PATIENCE

    def rest(self) -> None:
        """Make way for other output."""
        assert self.lock is not None
        with self.lock:
            self._doing, self.found, self._due = "", None, math.inf
            self._since = self._logged = time.monotonic()
            if self._is_live:
                self._write(_ERASE)

    def close(self) -> None:
        self._done.set()
        self._ticker.join()
        self.rest()
        if self._number is not None:
            os.close(self._number)
        self._number = None
        super().close()

    def _tick(self) -> None:
        assert self.lock is not None
        while not self._done.wait(_TICK_SECONDS):
            with self.lock:
                now = time.monotonic()
                if self._due <= now:
                    line = f"{self.label}found so far: {self.found}\n"
                    self._write(_ERASE * self._is_live + line)
                    self._due = math.inf
                news = "found an error; " * bool(self.found)
                text = f"{self.label}{news}{self._doing} ({now - self._since:.0f} s)"
                if self._doing and self._is_live:
                    self._write(_ERASE + text[: shutil.get_terminal_size().columns - 1])
                elif self._doing and now - self._logged >= _LOG_SECONDS:
                    self._logged = now
                    self._write(f"{text}\n")

    def _write(self, text: str) -> None:
        if self._number is not None:
            with suppress(OSError):
                os.write(self._number, text.encode(errors="replace"))


def _is_terminal(stream: object) -> bool:
    is_dumb = os.environ.get("TERM") == "dumb"
    return not is_dumb and bool(getattr(stream, "isatty", bool)())
