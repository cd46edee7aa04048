"""A model in several parts, such as an encoder and a decoder: a dict of cases by part name."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError
from harness.core.files import as_path
from harness.model.case import Case

Parts = Mapping[str, Case]


def parse_parts(parts: Mapping[Any, Any]) -> dict[str, Case]:
    """Each case under the name of its part, which its file and its results will carry."""
    if not parts:
        raise UsageError("The dict of parts is empty.")
    named: dict[str, Case] = {}
    for name, case in parts.items():
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
            raise UsageError(
                f"A part's name becomes a file name, so {name!r} will not do. "
                "Use letters, digits, '_', '-' and '.'."
            )
        if not isinstance(case, Case):
            raise UsageError(f"The part {name!r} must be a Case, not {type(case).__name__}.")
        if name.lower() in map(str.lower, named):
            raise UsageError(f"Two parts are called {name!r} but for case, so their files clash.")
        named[name] = copy.copy(case)
        named[name].name = name
    return named


def file_of(part: str, folder: Path) -> Path:
    return folder / f"{part}.onnx"


def files_of(parts: Parts, onnx: object) -> dict[str, object]:
    """The file to judge for each part, from their folder or a dict by part. None is none."""
    if onnx is None:
        return dict.fromkeys(parts)
    if isinstance(onnx, Mapping):
        if onnx.keys() != parts.keys() or None in onnx.values():
            raise UsageError(f"onnx must have a file for each part: {', '.join(parts)}.")
        return dict(onnx)
    check_folder(folder := as_path(onnx, "onnx"))
    fitted = {n: case.fitted_to for n, case in parts.items() if case.fitted_to}
    inside = {
        n: file for n, file in fitted.items() if file.absolute().is_relative_to(folder.absolute())
    }
    return {name: inside.get(name) or file_of(name, folder) for name in parts}


def check_folder(folder: Path) -> None:
    if not folder.is_dir() and (folder.exists() or folder.suffix.lower() == ".onnx"):
        raise UsageError(f"A model in parts needs a folder, and {folder} is the name of a file.")
