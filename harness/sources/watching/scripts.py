"""Running a user's export script as it is, and pairing each file that it leaves with its model."""

import functools
import inspect
import io
import os
import runpy
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from harness.artifact.graphs import fed_inputs
from harness.artifact.storage.reading import load_graph
from harness.core.errors import UsageError, summarise
from harness.core.wording import claim, short_path
from harness.model.case import Case, changed, is_onnx_file
from harness.model.inputs.call import Call
from harness.sources.watching.exports import as_it_is_now, settled
from harness.sources.watching.files import Files, Version, current_step, watching_files
from harness.sources.watching.modules import unwatched, watching_modules

_MOST_SAMPLES = 3
_WATCHES: list["_Watch"] = []


@dataclass(frozen=True)
class Script:
    """A file, or else a module as for `python -m`."""

    name: str
    arguments: Sequence[str] = ()
    is_module: bool = False


class ScriptError(Exception):
    """Its `__cause__` is what the script raised, or its SystemExit."""


@dataclass(frozen=True)
class Written:
    """A file as the script left it, with each version on the way. With no `case`, `why_not`."""

    name: str
    path: Path
    lineage: list[Version]
    case: Case | None
    why_not: str = ""


@dataclass(eq=False)
class _Export:
    version: Version
    case: Case | None
    why_not: str
    calls: deque[Call] = field(default_factory=deque)

    @functools.cached_property
    def settled(self) -> tuple[Case | None, str]:
        try:
            return self.case and settled(self.case, self.calls), self.why_not
        except UsageError as error:
            return None, str(error)


def written_by(script: Script, folder: Path) -> list[Written]:
    """Copies of earlier versions go into `folder`."""
    if not (script.is_module or Path(script.name).is_file()):
        raise UsageError(f"Cannot run {script.name}: no such file. For a module, use -m.")
    start, home = time.time_ns(), Path.cwd()
    with watching_files(folder) as files, _Watch(files).active() as watch:
        _run(script)
    if not watch.exports:
        raise UsageError(
            f"{script.name} did not call torch.onnx.export, so there is nothing to check. A call "
            "in another process is not seen."
        )
    for path in _unseen(files, home, start):
        files.current[path] = Version(path, "native code or another process")
    taken: set[str] = set()
    found = [
        _paired(claim(Path(short_path(str(path))).name, taken), path, version, watch.exports)
        for path, version in files.current.items()
        if path.is_file()
    ]
    if not found:
        raise UsageError(f"{script.name} exported a model, and left no ONNX file on disk.")
    return found


def _run(script: Script) -> None:
    home, first = Path.cwd(), Path.cwd() if script.is_module else Path(script.name).resolve().parent
    sys.path.insert(0, str(first))  # it stays, for what the model imports when it is called
    try:
        with mock.patch.object(sys, "argv", [script.name, *script.arguments]):
            if script.is_module:
                runpy.run_module(script.name, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(str(home / script.name), run_name="__main__")
    except (Exception, SystemExit) as error:
        if not isinstance(error, SystemExit) or error.code:
            raise ScriptError from error
    finally:
        os.chdir(home)


def _unseen(files: Files, home: Path, start: int) -> list[Path]:
    """What onnxruntime writes, Python does not hear of."""
    folders = {home.resolve(), *(path.parent for path in files.current)}
    paths = (path for folder in folders if folder.is_dir() for path in folder.iterdir())
    new = (p for p in paths if is_onnx_file(p) and p.is_file() and p.stat().st_mtime_ns >= start)
    return sorted(path for path in new if path.resolve() not in files.current)


def _paired(name: str, path: Path, version: Version, exports: Sequence[_Export]) -> Written:
    """With the export that it was read from, unless its ports are those of another."""
    lineage = version.lineage
    own = [export for export in exports if export.version is lineage[0]]
    ports = _ports(path)
    alike = [e for e in exports[::-1] if ports and _ports(e.version.path) == ports]
    export = next((e for e in (*own, *alike) if e in alike), None) or next(iter(own), None)
    if export is None:
        return Written(name, path, lineage, None, "its inputs fit no export in the script")
    lineage = lineage if export in own else [export.version, version]
    case, why_not = export.settled
    return Written(name, path, lineage, case and changed(case, name=name, fitted_to=path), why_not)


def _ports(path: Path) -> object:
    with suppress(UsageError):
        graph = load_graph(path)
        return [{value.name for value in side} for side in (fed_inputs(graph), graph.graph.outputs)]
    return None


class _Watch:
    def __init__(self, files: Files) -> None:
        self.exports: list[_Export] = []
        self.is_exporting, self._files = False, files
        self._calls: weakref.WeakKeyDictionary[Any, deque[Call]] = weakref.WeakKeyDictionary()

    @contextmanager
    def active(self) -> Iterator["_Watch"]:
        with ExitStack() as stack:
            originals = {torch.onnx.export, torch.onnx.utils.export}
            for module in [m for m in sys.modules.values() if inspect.ismodule(m)]:
                for name, value in [*vars(module).items()]:
                    if any(value is original for original in originals):
                        stack.enter_context(mock.patch.object(module, name, _watched(value)))
            stack.enter_context(watching_modules(lambda m, call, _: self._of(m).append(call)))
            _WATCHES.append(self)
            stack.callback(_WATCHES.remove, self)
            yield self

    def _of(self, model: Any) -> deque[Call]:
        with suppress(TypeError):  # it defines equality, or is no module
            return self._calls.setdefault(model, deque(maxlen=_MOST_SAMPLES))
        return deque()

    def export(self, original: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        files, bound = self._files, inspect.signature(original).bind(*args, **kwargs)
        target = bound.arguments.get("f")
        path = Path(os.path.realpath(target)) if isinstance(target, str | os.PathLike) else None
        with unwatched(), files.paused(), mock.patch.object(self, "is_exporting", True):
            try:
                case, why_not = as_it_is_now(bound), ""
            except Exception as error:
                case, why_not = None, summarise(error)
            if path:
                files.retire(path)
            program = original(*args, **kwargs)
            version = Version(self._kept(path, target, program), f"the export at {current_step()}")
        files.source = version
        if name := path or getattr(target, "name", None):  # which an open file has
            files.current[Path(os.path.realpath(str(name)))] = version
        self.exports.append(_Export(version, case, why_not, self._of(bound.arguments["model"])))
        return program

    def _kept(self, path: Path | None, target: Any, program: Any) -> Path:
        if path:
            return self._files.copy_of(path)
        copy = self._files.new_path()
        with suppress(Exception):  # then no step is judged by it
            if isinstance(target, io.BytesIO):
                copy.write_bytes(target.getvalue())
            elif target is not None:
                target.flush()
                return self._files.copy_of(Path(target.name))
            else:
                program.save(copy)
        return copy


@functools.cache
def _watched(original: Callable[..., Any]) -> Callable[..., Any]:
    """A module that the script imports keeps this for good, so it serves any later script too."""

    @functools.wraps(original)
    def export(*args: Any, **kwargs: Any) -> Any:
        if _WATCHES and not _WATCHES[-1].is_exporting:
            return _WATCHES[-1].export(original, args, kwargs)
        return original(*args, **kwargs)

    return export
