"""The loop of a hunt. It imports no torch: each case runs in the supervised child."""

import pkgutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from harness.api.hunt.choosing import Chooser
from harness.api.hunt.confirming import confirmed
from harness.api.supervisor import ChildError, close_supervisor, shared_supervisor, wants_a_child
from harness.core.errors import UsageError, one_line
from harness.core.progress import step
from harness.report.hunts.entry import Entry
from harness.report.hunts.ledger import Attempt, Ledger, Trail

_CASES_PER_CHILD = 250  # torch's caches only grow
_MEMORY = 6  # GiB


def hunt(
    folder: Path,
    seconds: float,
    sources: Sequence[str],
    exporters: Sequence[str],
    typed: Mapping[str, Any],
    is_wanted: Callable[[Trail], bool],
) -> Iterator[Entry]:
    """Yields each new entry once it is in `folder`. `typed` are options as the user gave them."""
    wants_a_child({"isolate": True}, by_default=True)  # refuses a system that has none
    trails, environment = in_the_child("examining:survey", sources, exporters, typed)
    if not (trails := [*filter(is_wanted, trails)]):
        raise UsageError("No family of cases has such a name.")
    with Ledger.opened(folder, typed, environment) as ledger:
        chooser = Chooser(trails, typed["seed"])
        for attempt in ledger.attempts():
            chooser.learn(attempt)
        deadline = time.monotonic() + seconds
        for tried in count(1):
            if (start := time.monotonic()) > deadline:
                return
            trail, number = chooser.next()
            step(f"{trail.source} {trail.family}, with {trail.exporter}")
            attempt, entry = _attempt(ledger, trail, number, typed, chooser.glances)
            marks = tuple(mark for mark in attempt.marks if chooser.is_new(trail, mark))
            attempt = replace(attempt, marks=marks, seconds=round(time.monotonic() - start, 2))
            ledger.add(attempt)
            chooser.learn(attempt)
            if entry:
                yield entry
            if tried % _CASES_PER_CHILD == 0:
                close_supervisor()


def _attempt(
    ledger: Ledger, trail: Trail, number: int, typed: Mapping[str, Any], glances: set[str]
) -> tuple[Attempt, Entry | None]:
    try:
        attempt, draft = in_the_child("examining:examine", trail, number, typed, glances)
    except (UsageError, ChildError) as error:
        return Attempt(trail, number, "error", one_line(str(error)[-400:])), None
    if draft is None:
        return attempt, None
    if (home := ledger.folder_of(draft.entry.cause)).exists():
        return replace(attempt, outcome="repeat"), None
    step("confirming a fault in a fresh process")
    if entry := confirmed(draft, home):
        return attempt, entry
    return replace(attempt, outcome="unconfirmed", glances=()), None


def in_the_child(function: str, *args: Any) -> Any:
    """`function` is `module:name` in this package, so that only the child imports it."""
    return shared_supervisor().run(partial(_call, function, *args), _MEMORY)


def _call(function: str, *args: Any) -> Any:
    return pkgutil.resolve_name(f"{__package__}.{function}")(*args)
