"""The folder of a hunt. Each case adds one line to its log, so a kill costs only that case."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from harness.core.errors import UsageError
from harness.core.files import from_json
from harness.core.outputs import check_writable
from harness.core.staging import staged
from harness.hunting.store.entry import (
    DATA,
    FAULTS,
    CatalogueEntry,
    Cause,
    as_versioned,
    read_entry,
    read_versioned,
)

Outcome = Literal["passed", "found", "repeat", "unsupported", "unconfirmed", "skipped", "error"]

ABOUT, LOG = "hunt.json", "log.jsonl"
_DECIDING = "torch", "onnxscript", "onnxruntime"


@dataclass(frozen=True)
class Trail:
    """A family of cases, such as the samples of one operator, under one exporter."""

    source: str
    family: str
    exporter: str


@dataclass(frozen=True)
class LogLine:
    """`marks` are the operators and rules that it was the first to reach. `glances` tell a later
    fault of the same `cause` without shrinking it."""

    trail: Trail
    number: int
    outcome: Outcome
    reason: str | None = None
    cause: str | None = None
    glances: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()
    seconds: float = 0.0


@dataclass(frozen=True)
class About:
    options: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)


class HuntLog:
    def __init__(self, folder: Path) -> None:
        if not (folder / ABOUT).is_file():
            raise UsageError(f"{folder} is not the folder of a hunt: it has no {ABOUT}.")
        self.folder = folder
        self.about: About = read_versioned(About, folder / ABOUT)

    @classmethod
    @contextmanager
    def opened(
        cls, folder: Path, options: Mapping[str, Any], environment: dict[str, Any]
    ) -> Iterator["HuntLog"]:
        """To add to. An earlier hunt there must have had these options and versions."""
        from filelock import FileLock, Timeout

        if not (folder / ABOUT).exists():
            start(folder, About(dict(options), environment))
        hunt_log = cls(folder)
        earlier = hunt_log.about.options | {k: hunt_log.about.environment.get(k) for k in _DECIDING}
        now = {**options, **{name: environment.get(name) for name in _DECIDING}}
        for name in (name for name in {**earlier, **now} if earlier.get(name) != now.get(name)):
            raise UsageError(
                f"{folder} holds a hunt whose {name} is {earlier.get(name)}, and this one's is "
                f"{now.get(name)}. Give another --out, and compare the two with `diff`."
            )
        try:
            lock = FileLock(folder / ".lock").acquire(blocking=False)
        except Timeout:
            raise UsageError(f"Another hunt is at work in {folder}. Give each its own.") from None
        with lock:
            hunt_log._end_the_last_line()
            yield hunt_log

    def _end_the_last_line(self) -> None:
        """One that a kill cut short must spoil no other."""
        with suppress(OSError), (self.folder / LOG).open("r+b") as log:
            log.seek(-1, os.SEEK_END)
            log.write(b"\n" * (log.read() != b"\n"))

    def add(self, attempt: LogLine) -> None:
        with (self.folder / LOG).open("a", encoding="utf-8") as log:
            log.write(json.dumps(asdict(attempt)) + "\n")

    def attempts(self) -> Iterator[LogLine]:
        with suppress(FileNotFoundError), (self.folder / LOG).open("rb") as log:
            for line in log:
                with suppress(ValueError):
                    yield from_json(LogLine, json.loads(line), "attempt")

    def folder_of(self, cause: Cause) -> Path:
        return self.folder / FAULTS / cause.name

    def entries(self) -> dict[Path, CatalogueEntry]:
        files = sorted((self.folder / FAULTS).glob(f"[!.]*/{DATA}"))
        return {file.parent: read_entry(file.parent) for file in files}


def start(folder: Path, about: About) -> None:
    check_writable(folder / ABOUT)
    if folder.is_dir() and any(not file.name.startswith(".") for file in folder.iterdir()):
        raise UsageError(f"{folder} has other files in it. Give a new or an empty folder.")
    with staged(folder / ABOUT) as draft:
        draft.write_bytes(as_versioned(about))
