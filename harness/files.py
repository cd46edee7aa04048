"""Writing files so that a failure or an interrupt leaves the earlier ones whole."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.errors import UsageError

PathLike = str | os.PathLike[str]


def as_path(value: object, what: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{what} must be a path, not {type(value).__name__}.")
    return Path(value).expanduser()


def check_writable(target: Path) -> None:
    """Refuse before the work is done, not after."""
    if target.is_dir():
        raise UsageError(f"Cannot write {target}: it is a folder. Give a file name.")
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"Cannot write {target}: {folder} is not a writable folder.")


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to write to. On success it and the files beside it move to `target`'s folder."""
    check_writable(target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".parity-") as folder:
            draft = Path(folder, target.name)
            yield draft
            for written in sorted(draft.parent.iterdir(), key=lambda path: path == draft):
                written.replace(target.parent / written.name)
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error.strerror or error}.") from error
