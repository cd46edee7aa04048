"""Which case comes next: time goes where new faults, operators and rules still turn up."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from harness.hunting.store.log import LogLine, Trail

_HALF_LIFE = 300  # seconds, of what a source has yielded
_FLOOR = 0.125  # times the root of its trails: a yield that every source is granted
# What an outcome adds to a trail's promise, and what to its wear.
_PROMISE = {"found": 2.0}
_WEAR = {"repeat": 1.5, "unsupported": 3.0, "skipped": 3.0, "unconfirmed": 4.0, "error": 8.0}
_NEW_MARK = 0.3


class Scheduler:
    """All that it knows comes from lines of the log, which restores it."""

    def __init__(self, trails: Sequence[Trail], seed: int) -> None:
        self.glances: set[str] = set()
        self._taken: set[Trail] = set()
        self._marks: set[tuple[str, str]] = set()
        self._trails: dict[str, list[Trail]] = defaultdict(list)
        for trail in random.Random(seed).sample(trails, len(trails)):
            self._trails[trail.source].append(trail)
        self._numbers: Counter[Trail] = Counter()
        self._promise: dict[Trail, float] = defaultdict(lambda: 1.0)
        self._wear: dict[Trail, float] = defaultdict(lambda: 1.0)
        self._yield: dict[str, float] = defaultdict(float)
        self._seconds: dict[str, float] = defaultdict(float)

    def take(self) -> tuple[Trail, int] | None:
        """A trail and the number of its next case. It is taken until that case is learnt from."""
        for source in sorted(self._trails, key=self._time_per_yield):
            if free := [trail for trail in self._trails[source] if trail not in self._taken]:
                self._taken.add(trail := max(free, key=lambda t: self._promise[t] / self._wear[t]))
                return trail, self._numbers[trail]
        return None

    def is_new(self, trail: Trail, mark: str) -> bool:
        return (trail.exporter, mark) not in self._marks

    def learn(self, attempt: LogLine) -> None:
        trail = attempt.trail
        self._taken.discard(trail)
        gain = _PROMISE.get(attempt.outcome, 0) + _NEW_MARK * bool(attempt.marks)
        self._numbers[trail] = attempt.number + 1
        self._promise[trail] += gain
        self._wear[trail] += _WEAR.get(attempt.outcome, 1)
        self.glances.update(attempt.glances)
        self._marks.update((trail.exporter, mark) for mark in attempt.marks)
        for table in (self._yield, self._seconds):
            for source in table:
                table[source] *= 0.5 ** (attempt.seconds / _HALF_LIFE)
        self._yield[trail.source] += gain / _PROMISE["found"]
        # Shrinking and confirming are the price of a find, and no reason to look elsewhere.
        self._seconds[trail.source] += attempt.seconds * (attempt.outcome != "found")

    def _time_per_yield(self, source: str) -> float:
        granted = _FLOOR * len(self._trails[source]) ** 0.5
        return self._seconds[source] / (self._yield[source] + granted)
