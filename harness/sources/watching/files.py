"""The ONNX files that a program writes, and which of them each came from."""

import os
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import save_graph
from harness.core.errors import UsageError
from harness.core.stacks import is_plumbing, is_users_file
from harness.core.wording import short_path

_WATCHERS: list["Files"] = []


@dataclass(eq=False)
class Version:
    """What a `step` wrote. Once it is overwritten or removed, `path` is that of a copy."""

    path: Path
    step: str
    parent: "Version | None" = None

    @property
    def lineage(self) -> list["Version"]:
        return [*(self.parent.lineage if self.parent else ()), self]


class Files:
    """`current` has the version that each path holds. Copies go into `folder`."""

    def __init__(self, folder: Path) -> None:
        self.current: dict[Path, Version] = {}
        self.source: Version | None = None  # that was last read, or exported
        self._folder, self._is_paused = folder, False

    def paused(self) -> AbstractContextManager[object]:
        return mock.patch.object(self, "_is_paused", True)

    def new_path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder), "model.onnx")

    def retire(self, path: Path) -> None:
        if (version := self.current.pop(path, None)) and version.path == path:
            version.path = self.copy_of(path)

    def copy_of(self, path: Path) -> Path:
        with self.paused(), suppress(UsageError, OSError):  # then no step is judged by it
            save_graph(load_graph(path), copy := self.new_path())
            return copy
        return self.new_path()

    def on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        # `rmtree` names a file from its own folder, and we would take it for one in ours.
        if self._is_paused or (event == "os.remove" and arguments[1] not in (None, -1)):
            return
        path = _onnx_path(arguments[0])
        if event == "os.rename" and (target := _onnx_path(arguments[1])):
            moved = self.current.pop(path, None) if path else None
            self.retire(target)
            version = self.current[target] = moved or Version(target, current_step(), self.source)
            version.path = target if version.path == path else version.path
        elif path and event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self.source = self.current.get(path, self.source)
        elif path:
            # A graph that is saved over its own earlier save has not been read in between.
            last = self.current.get(path)
            parent = last if last and self.source in last.lineage else self.source
            self.retire(path)
            if event == "open":
                self.current[path] = Version(path, current_step(), parent)


def _onnx_path(given: object) -> Path | None:
    is_ours = isinstance(given, str | os.PathLike) and str(given).lower().endswith(".onnx")
    return Path(os.path.realpath(str(given))) if is_ours else None


def current_step() -> str:
    """The user's own line, and the function of a library that it has led to."""
    frames = [frame for frame in traceback.extract_stack() if not is_plumbing(frame.filename)]
    own = next((frame for frame in frames[::-1] if is_users_file(frame.filename)), None)
    shown = dict.fromkeys(
        f"{short_path(frame.filename)}:{frame.lineno}" + f" in {frame.name}" * (frame is not own)
        for frame in (own, *frames[-1:])
        if frame
    )
    return ", by ".join(shown)


@contextmanager
def watching_files(folder: Path) -> Iterator[Files]:
    _listen()
    _WATCHERS.append(files := Files(folder))
    try:
        yield files
    finally:
        _WATCHERS.remove(files)


@cache
def _listen() -> None:
    """Python cannot remove an audit hook, so there is one for good."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if _WATCHERS and event in ("open", "os.rename", "os.remove"):
            _WATCHERS[-1].on_event(event, arguments)

    sys.addaudithook(hear)
