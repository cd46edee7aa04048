"""How messages and reports spell things."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

LIBRARY = re.compile(r"[/\\](?:site|dist)-packages[/\\]")


def listed(names: Iterable[str], most: int = 4) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def in_bytes(count: int) -> str:
    exact = f"{count:,} bytes"
    return f"{count / 1e6:,.1f} MB ({exact})" if count >= 1e6 else exact


def short_name(name: str) -> str:
    """Of an execution provider, as reports give it."""
    return name.strip().lower().removesuffix("executionprovider")


def claim(name: str, taken: set[str]) -> str:
    """`name`, or `name_N` if that is taken. The result is added to `taken`."""
    free, suffix = name, 0
    while free in taken:
        suffix += 1
        free = f"{name}_{suffix}"
    taken.add(free)
    return free


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def short_path(path: str) -> str:
    if LIBRARY.search(path):
        return LIBRARY.split(path)[-1]
    with suppress(ValueError, OSError):
        return str(Path(path).relative_to(Path.cwd()))
    return path


def without_folders(text: str) -> str:
    """For what is to be posted: the paths of a machine are nobody's business."""
    # These may have spaces in them, which elsewhere end a path.
    for folder in sorted({str(Path.cwd()), str(Path.home())} - {"/"}, key=len, reverse=True):
        text = text.replace(f"{folder}/", "/folder/")
    text = re.sub(r"""(["'])/(?:[^"'/\n]+/)+(?=[^"'/\n]+\.\w+\1)""", r"\1", text)
    return re.sub(r"(?<![\w.:/])/(?:[\w.+@=~-]+/){2,}|/folder/(?:[\w.+@=~-]+/)*", "", text)


def plain_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:60] or "case"
