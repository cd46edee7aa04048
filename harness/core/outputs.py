"""Which files an output may take the place of. That goes by what they hold, not by their names."""

import glob
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from harness.core.errors import UsageError

Kind = Literal["an ONNX file", "a report", "a recipe", "a web page"]

ONNX: Kind = "an ONNX file"
REPORT: Kind = "a report"
RECIPE: Kind = "a recipe"
PAGE: Kind = "a web page"

_SUFFIXES = {ONNX: (".onnx",), REPORT: (".json",), RECIPE: (".json",), PAGE: (".html", ".htm")}
# By how a file starts. The first that fits counts.
_STARTS = {
    "a checkpoint or archive": rb"PK\x03\x04|\x80[\x02-\x05]|.{4}\0{4}\{|\x93NUMPY|\x1f\x8b|GGUF",
    ONNX: rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a]",
    RECIPE: rb'\s*\{\s*"format":\s*\d+,\s*"steps"',
    REPORT: rb'\s*\{\s*("format":\s*\d+,\s*"(environment|results)"|"environment")',
    PAGE: rb"(?i)\s*<(!doctype )?html",
    "other JSON": rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[)',
}
# An entry of a tensor's `external_data`, as protobuf writes it.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")


def check_outputs(outputs: Iterable[tuple[Path | None, Kind]], inputs: Iterable[Path] = ()) -> None:
    """Raises UsageError if one would cost the user a file. Call it before the work starts."""
    inputs, taken = [*inputs], set[str]()
    for target, kind in outputs:
        if target is None:
            continue
        if is_stream(target) and kind != ONNX:
            continue
        if (real := os.path.realpath(target)) in taken:
            raise _refusal(target, "it is given for two outputs")
        taken.add(real)
        check_spared(target, inputs)
        if not (target.is_file() and target.stat().st_size):
            continue
        found = _kind_of(target)
        if found != kind and (found or not _is_named_as(kind, target)):
            raise _refusal(target, f"it is {found or f'not {kind}'}, and may be an input")
        if found is None:
            _check_unused(target, target)


def check_data(model: Path, inputs: Iterable[Path] = ()) -> None:
    """The same for the files that the external data of `model` may go to."""
    real = Path(os.path.realpath(model))
    for file in real.parent.glob(f"{glob.escape(real.name)}*.data"):
        if re.fullmatch(r"(\.\d+\..*)?\.data", file.name.removeprefix(real.name)):
            check_data_file(file, real, inputs)


def check_data_file(file: Path, model: Path, inputs: Iterable[Path]) -> None:
    """It may hold the data of the earlier `model`, which goes with that."""
    check_spared(file, inputs)
    if file.exists():
        if (found := _kind_of(file)) and not _refers_to(model, file):
            raise _refusal(file, f"it is {found}, and may be an input")
        _check_unused(file, model)


def check_spared(target: Path, inputs: Iterable[Path]) -> None:
    check_writable(target)
    if any(is_same_file(target, file) for file in inputs):
        raise _refusal(target, "it is an input")


def check_writable(target: Path) -> None:
    if target.is_dir():
        raise UsageError(f"Cannot write {target}: it is a folder. Give a file name.")
    if target.exists() and not target.is_file():
        raise _refusal(target, "it is a pipe, a socket or a device")
    folder = next(parent for parent in Path(os.path.realpath(target)).parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"Cannot write {target}: {folder} is not a writable folder.")


def is_same_file(one: Path, other: Path) -> bool:
    """Under any name, and through any link."""
    with suppress(OSError):
        return one.samefile(other)
    return False


def is_stream(target: Path) -> bool:
    """A pipe, a device, or whatever stands for this process's own output."""
    with suppress(OSError):
        is_ours = any(os.path.samestat(target.stat(), os.fstat(number)) for number in (1, 2))
        return is_ours or target.is_fifo() or target.is_char_device()
    return False


def _is_named_as(kind: Kind, file: Path) -> bool:
    """Under all its names. Then what it holds is taken for a damaged output."""
    suffixes = {file.suffix.lower(), file.resolve().suffix.lower()}
    return suffixes <= {*_SUFFIXES[kind]} and file.stat().st_nlink == 1


def _check_unused(file: Path, but_by: Path) -> None:
    folders = {Path(os.path.realpath(path)).parent for path in (file, but_by)}
    for other in _models_in(folders | {folder.parent for folder in folders}):
        if os.path.realpath(other) != os.path.realpath(but_by) and _refers_to(other, file):
            raise _refusal(file, f"it holds the weights of {other}")


def _models_in(folders: Iterable[Path]) -> Iterator[Path]:
    for folder in folders:
        with suppress(OSError):
            yield from (file for file in folder.iterdir() if _kind_of(file) == ONNX)


def _refers_to(model: Path, file: Path) -> bool:
    with suppress(OSError, ValueError), model.open("rb") as opened:
        content = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        for found in _LOCATION.finditer(content):
            length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[1]))
            location = os.fsdecode(content[found.end() : found.end() + length])
            if is_same_file(model.parent / location, file):
                return True
    return False


def _kind_of(file: Path) -> str | None:
    with suppress(OSError):
        if file.is_file():  # to open a pipe would wait for its writer
            with file.open("rb") as opened:
                start = opened.read(256)
            return next(
                (kind for kind, mark in _STARTS.items() if re.match(mark, start, re.S)), None
            )
    return None


def _refusal(target: Path, why: str) -> UsageError:
    return UsageError(f"Cannot write {target}: {why}. Choose another name.")
