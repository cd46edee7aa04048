"""Reading the files that users bring, and writing so that a failure leaves earlier ones whole."""

import dataclasses
import functools
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin

from harness.core.errors import UsageError

PathLike = str | os.PathLike[str]

_INPUT_SUFFIXES = (".py", ".toml", ".pt2", ".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".data")

LFS_POINTER = b"version https://git-lfs"

MOST_JSON_BYTES = 256 * 2**20
MOST_TOML_BYTES = 2**20
MOST_NESTING = 32

# Parsing takes time by the square of a key's length, so a long one is refused first.
_LONG_KEY = re.compile(rf"^[^=\n#.]*(?:\.[^=\n#.]+){{{MOST_NESTING * 4}}}", re.MULTILINE)


def as_path(value: object, what: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{what} must be a path, not {type(value).__name__}.")
    return Path(value).expanduser()


def read_text(path: Path, most_bytes: int = MOST_JSON_BYTES) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark, as editors and shells save it."""
    try:
        with path.open("rb") as file:  # a pipe has no size to ask for
            raw = b"" if (size := path.stat().st_size) > most_bytes else file.read(most_bytes + 1)
        if max(size, len(raw)) > most_bytes:
            raise UsageError(f"{path} is larger than the limit of {most_bytes // 2**20} MiB.")
        return raw.decode(json.detect_encoding(raw))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text (at byte {error.start}).") from None


def read_json(path: Path, most_bytes: int = MOST_JSON_BYTES) -> Any:
    try:
        return json.loads(read_text(path, most_bytes))
    except RecursionError:
        raise UsageError(f"{path} is not JSON within the limit of {MOST_NESTING} levels.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not JSON, or was cut short: {error}.") from None


def check_format(what: object, version: int, newest: int) -> None:
    if version > newest:
        limit = f"this release reads up to {newest}"
        raise UsageError(f"{what} has format {version}, and {limit}. Upgrade onnx-parity.")


def read_toml(path: Path) -> Mapping[str, Any]:
    return _parse_toml(read_text(path, MOST_TOML_BYTES), path)


@functools.lru_cache(maxsize=8)  # each test of a run reads the same few files
def _parse_toml(text: str, path: Path) -> Mapping[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        data = None if _LONG_KEY.search(text) else tomllib.loads(text)
    except RecursionError:
        data = None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    if data is None or is_too_deep(data):
        raise UsageError(f"{path} is nested deeper than the limit of {MOST_NESTING} levels.")
    return data


def is_too_deep(value: Iterable[Any]) -> bool:
    level: Iterable[Any] = [value]
    for _ in range(MOST_NESTING + 1):
        groups = (v.values() if isinstance(v, Mapping) else v for v in level)
        inner = (v for group in groups for v in group if isinstance(v, dict | list | tuple))
        if not (level := list({id(v): v for v in inner}.values())):
            return False
    return True


def from_json(kind: Any, data: Any, place: str) -> Any:
    """Build a dataclass from parsed JSON, by its annotations. Raises ValueError naming `place`.

    Fields that this release does not know are ignored: a later one may have added them.
    """
    origin, arguments = get_origin(kind), get_args(kind)
    if dataclasses.is_dataclass(kind) and isinstance(data, dict):
        values = {}
        for field in dataclasses.fields(kind):
            if field.name in data:
                values[field.name] = from_json(
                    field.type, data[field.name], f"{place}.{field.name}"
                )
            elif field.default is field.default_factory is dataclasses.MISSING:
                raise ValueError(f"{place} has no {field.name!r}")
        return cast(Any, kind)(**values)
    if origin in (Union, UnionType):  # only ever `X | None`
        return None if data is None else from_json(arguments[0], data, place)
    if origin is tuple and isinstance(data, list):
        return tuple(from_json(arguments[0], item, f"{place}[{i}]") for i, item in enumerate(data))
    is_listed = origin is Literal and data in arguments
    is_whole = kind is float and type(data) is int and abs(data) <= sys.float_info.max
    if is_listed or type(data) is (origin or kind) or is_whole:
        return data
    raise ValueError(f"{place} cannot be {json.dumps(data)[:40]}")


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


def start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(64)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
