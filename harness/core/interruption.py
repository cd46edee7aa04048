"""SIGTERM as an exception, so that a run which is told to end can keep its results."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Terminated(KeyboardInterrupt):
    pass


@contextmanager
def ending_in_good_order() -> Iterator[list[int]]:
    """Yields a list that gains the signal when it comes. A handler of the user's stays."""
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # `timeout` sends it twice, and the second would stop the clean-up
            raise Terminated

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield received
        return
    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
