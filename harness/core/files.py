"""Reading the files that users bring."""

import dataclasses
import functools
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin

from harness.core.errors import UsageError

PathLike = str | os.PathLike[str]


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


def from_versioned(kind: Any, data: Any, newest: int, where: object, what: str) -> Any:
    """A dataclass from parsed JSON with a `format`. `what` says what the file should be."""
    version = data.get("format") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise UsageError(f'{where} is not {what}: it has no "format" number.')
    check_format(where, version, newest)
    try:
        return from_json(kind, data, kind.__name__.lower())
    except ValueError as error:
        raise UsageError(f"{where} is not {what}: {error}.") from None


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
        for field in (field for field in dataclasses.fields(kind) if field.init):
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


def start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(64)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
