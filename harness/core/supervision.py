"""The steps that may crash or hang, as a supervised process marks them for its parent.

The parent cannot resume a dead child. It starts the case again in a new one, and names the steps
that were fatal. Those then raise DiedError in place of running, and the pipeline goes on as it
does after any other error. In a process that nobody supervises, the marks do nothing.
"""

import hashlib
import math
import mmap
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from harness.core.errors import FaultError
from harness.core.findings import Finding, Stage
from harness.core.forking import Fork
from harness.core.stacks import Frame, with_stack

T = TypeVar("T")

_KEY = 16  # bytes

_ADVICE = {"timeout": "if it is only slow, raise timeout=", "memory": "if it fits, raise memory="}
NO_STEP, WHOLE_CASE = bytes(_KEY), b"\x01" * _KEY
_REHEARSAL_FACTOR, _SHORTEST_REHEARSAL = 100, 2  # times the longest run so far, and seconds


@dataclass(frozen=True)
class Death:
    """`words` continue a sentence, as in "was killed by SIGSEGV". `stack` starts with the
    innermost frame."""

    kind: Literal["crash", "timeout", "memory"]
    words: str
    stack: tuple[Frame, ...] = ()


class DiedError(FaultError):
    def __init__(self, finding: Finding, death: Death) -> None:
        super().__init__(finding)
        self.death = death


class Mark(NamedTuple):
    """`step` is the innermost one under way, and `timed` the one whose deadline comes first."""

    deadline: float = math.inf
    step: bytes = NO_STEP
    timed: bytes = NO_STEP


class Marker:
    """A Mark in memory that both processes share, so that it costs no message and outlives a
    crash."""

    SIZE = 8 + 2 * _KEY

    def __init__(self, descriptor: int) -> None:
        self._bytes = mmap.mmap(descriptor, self.SIZE)
        self._deadline = memoryview(self._bytes)[:8].cast("d")  # written in one store

    def read(self) -> Mark:
        return Mark(self._deadline[0], self._bytes[8 : 8 + _KEY], self._bytes[8 + _KEY :])

    def write(self, mark: Mark) -> None:
        self._deadline[0] = mark.deadline
        self._bytes[8:] = mark.step + mark.timed


@dataclass
class Watch:
    """Of the work under way. `survived` has the findings of eager runs that it went on without.
    `leftovers` gets a link to each folder elsewhere that the parent is to remove after a death."""

    marker: Marker
    deaths: Mapping[bytes, Death]
    leftovers: Path | None = None
    timeout: float = math.inf
    case: str = ""
    survived: dict[bytes, Finding] = field(default_factory=dict)
    longest_run: float = 0.0


_watch: list[Watch] = []


@contextmanager
def watched_by(watch: Watch) -> Iterator[None]:
    _watch.append(watch)
    try:
        yield
    finally:
        _watch.clear()


@contextmanager
def whole_case(name: str, timeout: float) -> Iterator[Mapping[bytes, Finding]]:
    """A death outside every step ends the case. Yields the findings of the eager runs that die."""
    if not _watch:
        yield {}
        return
    watch = _watch[0]
    watch.case, watch.timeout, watch.survived = name, timeout, {}
    if death := watch.deaths.get(WHOLE_CASE):
        raise _died(watch, death, "the process that checks the model", None, None)
    with _marked(watch, WHOLE_CASE, math.inf):
        yield watch.survived


@contextmanager
def supervised(
    who: str,
    stage: Stage | None,
    key: object = None,
    describe: Callable[[], str] | None = None,
    seconds: float | None = None,
) -> Iterator[None]:
    """`key` tells this step from others of the case by its repr, which must hold across
    processes. `describe` gives its input."""
    if not _watch:
        yield
        return
    watch = _watch[0]
    step = _digest(watch, who, key)
    if death := watch.deaths.get(step):
        raise _died(watch, death, who, stage, describe)
    with _marked(watch, step, watch.timeout if seconds is None else seconds):
        yield


@contextmanager
def eager_run(
    key: Callable[[], object], describe: Callable[[], str], rehearse: Callable[[], object]
) -> Iterator[None]:
    """A model that died on one input will on others, and each new start repeats the export. So
    from then on each run is rehearsed in a fork, which is cheap to lose."""
    if not _watch:
        yield
        return
    watch, who = _watch[0], "PyTorch"
    step = _digest(watch, who, key())
    death = watch.deaths.get(step) or (_rehearsed(watch, rehearse) if watch.survived else None)
    if death:
        error = _died(watch, death, who, "eager", describe)
        watch.survived.setdefault(step, error.finding)
        raise error
    start = time.monotonic()
    with _marked(watch, step, watch.timeout):
        yield
    watch.longest_run = max(watch.longest_run, time.monotonic() - start)


def unsupervised_fork(work: Callable[[], T], seconds: float) -> Fork[T]:
    """Its steps leave no marks, which the parent would take for this process's."""

    def unmarked() -> T:
        _watch.clear()
        return work()

    return Fork(unmarked, seconds)


def remove_after_a_death(folder: Path) -> None:
    if _watch and _watch[0].leftovers:
        (_watch[0].leftovers / folder.name).symlink_to(folder)


def has_died_before() -> bool:
    return bool(_watch and _watch[0].deaths)


def how_it_ended(exit_code: int) -> str:
    names = {-member.value: member.name for member in signal.Signals}
    if exit_code in names:
        return f"was killed by {names[exit_code]}"
    return f"exited with code {exit_code}"


def _digest(watch: Watch, who: str, key: object) -> bytes:
    return hashlib.blake2b(ascii((watch.case, who, key)).encode(), digest_size=_KEY).digest()


@contextmanager
def _marked(watch: Watch, step: bytes, seconds: float) -> Iterator[None]:
    outer, deadline = watch.marker.read(), time.monotonic() + seconds
    is_sooner = deadline < outer.deadline
    watch.marker.write(Mark(deadline, step, step) if is_sooner else outer._replace(step=step))
    try:
        yield
    finally:
        watch.marker.write(outer)


def _rehearsed(watch: Watch, rehearse: Callable[[], object]) -> Death | None:
    seconds = min(watch.timeout, max(_REHEARSAL_FACTOR * watch.longest_run, _SHORTEST_REHEARSAL))
    with closing(unsupervised_fork(rehearse, seconds)) as fork:
        exit_code = fork.wait()  # an exception will come again in the real run
    if exit_code == -signal.SIGALRM:
        return Death("timeout", f"was stopped after {seconds:.3g} s")
    return Death("crash", how_it_ended(exit_code)) if exit_code else None


def _died(
    watch: Watch, death: Death, who: str, stage: Stage | None, describe: Callable[[], str] | None
) -> DiedError:
    finding = Finding(
        "timeout" if death.kind == "timeout" else "crash",
        "model",
        f"{who} {death.words.format(timeout=watch.timeout)}",
        stage=stage,
        cause="out-of-memory" if death.kind == "memory" else "died",
    )
    finding = with_stack(finding.with_rows(input=describe and describe()), death.stack)
    return DiedError(finding.with_rows(next=_ADVICE.get(death.kind)), death)
