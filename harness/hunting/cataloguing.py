"""Gathering hunts into a catalogue. What an entry already records is not worked out again."""

import ast
import shutil
import subprocess
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from harness.core.errors import UsageError, unknown
from harness.core.files import MOST_TOML_BYTES, read_text, read_toml
from harness.core.progress import step
from harness.core.staging import staged
from harness.hunting.confirming import run_script
from harness.hunting.pool import Child, until_done
from harness.hunting.store.entry import (
    DATA,
    NO_REPORT,
    SCRIPT,
    CatalogueEntry,
    of_any_rank,
    read_entry,
    update_entry,
)
from harness.hunting.store.likeness import likenesses
from harness.hunting.store.log import ABOUT, About, HuntLog, start
from harness.hunting.store.pages import catalogue_page
from harness.runtime.process import find_python
from harness.supervisor.parent import ChildError

_ASK = "from importlib.metadata import version; print(version('torch'))"


@dataclass(frozen=True)
class Extras:
    """`expected` is onnxscript's `ops_test_data.py`, and `reports` a TOML file of tracker links."""

    pythons: Sequence[Path] = ()
    fixes: bool = False
    expected: Path | None = None
    reports: Path | None = None
    jobs: int = 1


def catalogue(hunts: Sequence[Path], folder: Path, extras: Extras) -> list[CatalogueEntry]:
    found = [pair for hunt in hunts for pair in _entries_in(hunt).items()]
    interpreters = [Path(find_python(path, "The Python to try")) for path in extras.pythons]
    pythons = {_torch_of(python): python for python in interpreters}
    listed = _listed_operators(extras.expected) if extras.expected else None
    earlier = HuntLog(folder).entries() if (folder / ABOUT).exists() else {}
    names = {entry.cause.name for entry in (*dict(found).values(), *earlier.values())}
    links = _links(extras.reports, names) if extras.reports else {}
    if not (folder / ABOUT).exists():
        start(folder, About())
    hunt_log = HuntLog(folder)
    _gather(found, hunt_log)
    waiting = deque(hunt_log.entries().items())

    def complete_one(child: Child) -> bool:
        try:
            home, entry = waiting.popleft()
        except IndexError:
            return False
        step(f"{len(waiting) + 1} entries to go")
        lacking = {v: python for v, python in pythons.items() if v not in entry.versions}
        sights = {v: run_script(home / SCRIPT, python).sight for v, python in lacking.items()}
        entry = replace(entry, versions={**entry.versions, **sights})
        entry = replace(entry, upstream=links.get(entry.cause.name, entry.upstream))
        if listed is not None and entry.project == "microsoft/onnxscript":
            entry = replace(entry, is_listed=entry.cause.operator in listed)
        if extras.fixes and entry.export and entry.remedy is None:
            with suppress(UsageError, ChildError):  # it stays "not tried"
                remedy = child.call("remedies:remedy_for", entry, home.absolute())
                entry = replace(entry, remedy=remedy)
        update_entry(entry, home)
        return True

    until_done(extras.jobs, complete_one)
    entries = [*hunt_log.entries().values()]
    with staged(folder / "README.md") as page:
        page.write_text("\n".join(catalogue_page(entries)) + "\n", "utf-8")
    return entries


def _entries_in(folder: Path) -> dict[Path, CatalogueEntry]:
    """Of a hunt, or the one that `shrink` wrote."""
    return {folder: read_entry(folder)} if (folder / DATA).is_file() else HuntLog(folder).entries()


def _gather(found: Sequence[tuple[Path, CatalogueEntry]], hunt_log: HuntLog) -> None:
    """Of entries with one cause, that with the fewest operators stands for all."""
    marks = {mark for entry in hunt_log.entries().values() for mark in likenesses(entry)}
    for source, entry in sorted(found, key=lambda pair: len(pair[1].operators)):
        home = hunt_log.folder_of(entry.cause)
        if home.exists():
            kept = read_entry(home)
            update_entry(replace(kept, versions={**entry.sights, **kept.sights}), home)
        elif likenesses(entry).isdisjoint(marks):
            shutil.copytree(source, home.with_name(".parity-copy"), dirs_exist_ok=True).rename(home)
            marks |= likenesses(entry)


def _torch_of(python: Path) -> str:
    try:
        done = subprocess.run([python, "-c", _ASK], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise UsageError(f"{python} is no Python that has torch.") from None
    return done.stdout.strip().partition("+")[0]


def _listed_operators(path: Path) -> set[str]:
    """Those whose `TorchLibOpInfo(...)` is followed by `.xfail` or `.skip`."""
    try:
        nodes = ast.walk(ast.parse(read_text(path, MOST_TOML_BYTES)))
    except (SyntaxError, ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not Python: {error}.") from None
    names = set()
    for node in nodes:
        match node:
            case ast.Attribute(
                ast.Call(ast.Name("TorchLibOpInfo"), [ast.Constant(str(name)), function, *_]),
                "xfail" | "skip",
            ):
                names.add(name.rpartition(".")[2])
                names.add(ast.unparse(function).partition("aten_")[2].strip("_"))
    if not names:
        raise UsageError(f"{path} lists no expected failure. Is it onnxscript's ops_test_data.py?")
    return {*map(of_any_rank, names)}


def _links(path: Path, names: set[str]) -> dict[str, str]:
    links = {}
    for key, value in read_toml(path).items():
        if (name := key.strip().lower()) not in names:
            raise UsageError(f"{path}: {unknown('entry', key, names, lists=False)}")
        text = " ".join(value.split()) if isinstance(value, str) else ""
        if not (text.lower() == NO_REPORT or text.startswith("https://")):
            raise UsageError(f'{path}: {key} must be an https:// link, or "{NO_REPORT}".')
        links[name] = NO_REPORT if text.lower() == NO_REPORT else text
    return links
