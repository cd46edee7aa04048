"""Acting when a deadline passes. A new timer for each request would cost as much as a small run."""

import math
import threading
import time
from collections.abc import Callable


class Watchdog:
    """Barks once at most."""

    def __init__(self, bark: Callable[[], object]) -> None:
        self.has_barked = False
        self._bark, self._changed = bark, threading.Condition()
        self._deadline = self._waking = math.inf
        self._is_dismissed = False
        threading.Thread(target=self._watch, daemon=True).start()

    def allow(self, seconds: float = math.inf) -> None:
        """From now on, in place of any earlier deadline."""
        with self._changed:
            self._deadline = time.monotonic() + seconds
            if self._deadline < self._waking:
                self._changed.notify()

    def dismiss(self) -> None:
        with self._changed:
            self._is_dismissed = True
            self._changed.notify()

    def _watch(self) -> None:
        with self._changed:
            while not self._is_dismissed:
                self._waking = self._deadline
                if (left := self._waking - time.monotonic()) <= 0:
                    self.has_barked = True
                    self._bark()
                    return
                self._changed.wait(min(left, threading.TIMEOUT_MAX / 2))
