"""Telling the user about long work, and about what was adapted on their behalf."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

LOG = logging.getLogger("harness")
FOUND = logging.DEBUG + 1

_WORTH_A_BAR = 256 * 2**20


@contextmanager
def progress(doing: str, total_bytes: int) -> Iterator[Callable[[int], object]]:
    """Yields a function that takes the number of bytes just done. Small jobs stay silent."""
    if total_bytes < _WORTH_A_BAR or sys.stderr is None:
        yield lambda count: None
        return
    from tqdm import tqdm

    on_screen = sys.stderr.isatty()
    with tqdm(
        desc=doing,
        total=total_bytes,
        unit="B",
        unit_scale=True,
        leave=not on_screen,
        mininterval=0.2 if on_screen else 10,  # a log keeps every update
    ) as bar:
        yield bar.update


def step(doing: str) -> None:
    """Say what is under way. The command shows it when the wait gets long."""
    LOG.debug("%s", doing)


def found_so_far(headline: str) -> None:
    """An error whose verdict may be minutes away. The command shows it if that is so."""
    LOG.log(FOUND, "%s", headline)


def announce(notes: Iterable[str]) -> tuple[str, ...]:
    """Without any logging set up, Python prints a warning to stderr."""
    distinct = tuple(dict.fromkeys(notes))
    for note in distinct:
        LOG.warning("onnx-parity: %s", note)
    return distinct


@contextmanager
def silenced(logger: str) -> Iterator[None]:
    log = logging.getLogger(logger)
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled
