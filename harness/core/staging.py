"""Writing so that a failure leaves earlier files whole."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.core.errors import UsageError

_INPUT_SUFFIXES = (".py", ".toml", ".pt2", ".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".data")


def check_output(target: Path, is_onnx: bool = False) -> None:
    """A forgotten or swapped argument must not cost the user their code or their model."""
    suffix = target.suffix.lower()
    if target.is_file() and (suffix in _INPUT_SUFFIXES or (suffix == ".onnx" and not is_onnx)):
        raise UsageError(f"Cannot write {target}: it looks like an input. Choose another name.")
    check_writable(target)


def check_writable(target: Path) -> None:
    """Refuse before the work is done, not after."""
    if target.is_dir():
        raise UsageError(f"Cannot write {target}: it is a folder. Give a file name.")
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"Cannot write {target}: {folder} is not a writable folder.")


@contextmanager
def staged(target: Path, sources: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a path to write to. On success it and the files beside it move to `target`'s folder.

    `sources` are the files that the work reads, which it must not replace.
    """
    check_writable(target)
    kept = {source.resolve() for source in sources}
    _check_spared([target], kept)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".parity-") as folder:
            new, old = Path(folder, "new"), Path(folder, "old")
            new.mkdir()
            old.mkdir()
            yield new / target.name
            names = sorted((file.name for file in new.iterdir()), key=lambda n: n == target.name)
            _check_spared([target.with_name(name) for name in names], kept)
            _move_together(names, new, target.parent, old)
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error.strerror or error}.") from error


def _check_spared(targets: Iterable[Path], kept: set[Path]) -> None:
    for target in targets:
        check_writable(target)
        if target.resolve() in kept:
            raise UsageError(f"Cannot write {target}: it is an input. Choose another name.")


def _move_together(names: list[str], new: Path, home: Path, old: Path) -> None:
    """All or none. The last file leaves first and comes last, so it never meets the wrong data."""
    if len(names) == 1:
        (new / names[0]).replace(home / names[0])
        return
    try:
        for name in reversed(names):
            if os.path.lexists(home / name):
                (home / name).replace(old / name)
        for name in names:
            (new / name).replace(home / name)
    except BaseException:
        for name in names:
            if os.path.lexists(old / name):
                (old / name).replace(home / name)
            elif not (new / name).exists():
                (home / name).unlink()
        raise
