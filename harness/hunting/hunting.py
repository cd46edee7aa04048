"""The loop of a hunt. It imports no torch: each case runs in a supervised child."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError, one_line, unknown
from harness.core.progress import step
from harness.hunting.choosing import Scheduler
from harness.hunting.confirming import confirmed
from harness.hunting.pool import Child, until_done
from harness.hunting.store.entry import CatalogueEntry
from harness.hunting.store.likeness import likenesses
from harness.hunting.store.log import HuntLog, LogLine, Trail
from harness.supervisor.parent import ChildError

_MOST_LISTED = 100


@dataclass(frozen=True)
class Plan:
    """`only` has globs of families, and `typed` the options of `verify` as the user gave them.
    The causes in the `known` folders get no entry."""

    sources: Sequence[str]
    exporters: Sequence[str]
    only: Sequence[str]
    typed: Mapping[str, Any]
    seconds: float
    jobs: int
    known: Sequence[Path] = ()


def hunt(folder: Path, plan: Plan, tell: Callable[[CatalogueEntry], None]) -> None:
    """`tell` gets each new entry once it is in `folder`."""
    known = [entry for other in plan.known for entry in HuntLog(other).entries().values()]
    with ExitStack() as stack, ExitStack() as unless_it_starts:
        unless_it_starts.callback((child := Child()).close)
        trails, versions = child.call("examining:survey", plan.sources, plan.exporters, plan.typed)
        trails = _chosen(trails, plan.only)
        hunt_log = stack.enter_context(HuntLog.opened(folder, plan.typed, versions))
        unless_it_starts.pop_all()  # the thread that drives the child closes it
        until_done(plan.jobs, _Hunter(hunt_log, trails, plan, known, tell).try_one, child)


def _chosen(trails: list[Trail], globs: Sequence[str]) -> list[Trail]:
    def fitting(glob: str) -> list[Trail]:
        if found := [t for t in trails if fnmatchcase(t.family.lower(), glob.lower())]:
            return found
        families = sorted({trail.family for trail in trails})
        raise unknown("family", glob, families, lists=len(families) <= _MOST_LISTED)

    return [*dict.fromkeys(trail for glob in globs or ["*"] for trail in fitting(glob))]


class _Hunter:
    def __init__(
        self,
        hunt_log: HuntLog,
        trails: list[Trail],
        plan: Plan,
        known: list[CatalogueEntry],
        tell: Callable[[CatalogueEntry], None],
    ) -> None:
        self._hunt_log, self._typed, self._tell = hunt_log, plan.typed, tell
        self._chooser, self._lock = Scheduler(trails, plan.typed["seed"]), threading.Lock()
        for attempt in hunt_log.attempts():
            self._chooser.learn(attempt)
        earlier = *known, *hunt_log.entries().values()
        self._causes = {mark: e.cause.name for e in earlier for mark in likenesses(e)}
        self._deadline = time.monotonic() + plan.seconds

    def try_one(self, child: Child) -> bool:
        with self._lock:
            start, glances = time.monotonic(), {*self._chooser.glances}
            if start > self._deadline or not (case := self._chooser.take()):
                return False
        step("{0.source} {0.family}, with {0.exporter}".format(case[0]))
        attempt = self._attempt(child, *case, glances)
        with self._lock:
            marks = tuple(mark for mark in attempt.marks if self._chooser.is_new(case[0], mark))
            attempt = replace(attempt, marks=marks, seconds=round(time.monotonic() - start, 2))
            self._hunt_log.add(attempt)
            self._chooser.learn(attempt)
        return True

    def _attempt(self, child: Child, trail: Trail, number: int, glances: set[str]) -> LogLine:
        try:
            attempt, draft = child.call("examining:examine", trail, number, self._typed, glances)
        except (UsageError, ChildError) as error:
            return LogLine(trail, number, "error", one_line(str(error)[-400:]))
        if draft is None:
            return attempt
        with self._lock:
            if shared := self._causes.keys() & (marks := likenesses(draft.entry)):
                return replace(attempt, outcome="repeat", cause=self._causes[min(shared)])
            self._causes |= dict.fromkeys(marks, draft.entry.cause.name)
        step("confirming a fault in a fresh process")
        if not (entry := confirmed(draft, self._hunt_log.folder_of(draft.entry.cause))):
            with self._lock:
                self._causes = {m: name for m, name in self._causes.items() if m not in marks}
            return replace(attempt, outcome="unconfirmed", glances=())
        self._tell(entry)
        return attempt
