"""Python stacks in findings."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from harness.core.findings import Finding
from harness.core.wording import LIBRARY, short_path

Frame = tuple[str, int, str]
OUR_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"
_STANDARD_LIBRARY = f"{Path(os.__file__).parent}{os.sep}"
_FRAME = re.compile(r'File "(.+)", line (\d+),? in (\S+)')
_MOST_FRAMES = 12


def frames_in(text: str) -> tuple[Frame, ...]:
    """Of a traceback, or of what faulthandler prints."""
    return tuple((file, int(line), function) for file, line, function in _FRAME.findall(text))


def with_stack(finding: Finding, inwards: Iterable[Frame]) -> Finding:
    """With the innermost frames as a row, and the innermost of the user's as its source."""
    frames = list(inwards)
    theirs = [frame for frame in frames if not frame[0].startswith((OUR_FOLDER, "<"))]
    own = next((frame for frame in theirs if is_users_file(frame[0])), None)
    shown = (theirs or frames)[:_MOST_FRAMES]
    if own and own not in shown:
        shown[-1] = own
    lines = (f"{short_path(file)}:{line} in {function}" for file, line, function in shown)
    return replace(finding, source=own and f"{own[0]}:{own[1]}").with_rows(stack="\n".join(lines))


def is_users_file(file: str) -> bool:
    return not (is_library_file(file) or file.startswith("<"))


def is_library_file(file: str) -> bool:
    return bool(LIBRARY.search(file)) or file.startswith((OUR_FOLDER, _STANDARD_LIBRARY, "<frozen"))


def is_plumbing(file: str) -> bool:
    """Ours, Python's, or what only reads and writes ONNX files."""
    if LIBRARY.search(file) and not file.startswith(OUR_FOLDER):
        return bool(re.match(r"(onnx|onnx_ir|torch)[/\\]", LIBRARY.split(file)[-1]))
    return is_library_file(file)
