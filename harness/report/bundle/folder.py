"""The files of a bundle. docs/reference/formats.md describes them."""

import filecmp
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.arrays import Array
from harness.core.errors import UsageError
from harness.core.files import check_format, read_text
from harness.report.bundle import script

# The options that decide an export and its verdict. A bundle can set no others, such as paths.
JOB_FIELDS = (
    *("exporter", "modes", "opset", "lift", "export_options"),
    *("providers", "rtol", "atol", "seed", "timeout"),
)

_LARGE = 2**20  # bytes; a smaller file is copied, so that it can be overwritten safely


@dataclass(frozen=True)
class Slot:
    """An input or output in a bundle. `names` are those that a file may call it by.

    An input's `successor` is the `id` of the output that feeds it on the next call. `item` is an
    output's place in a sequence.
    """

    id: str
    role: str
    source: str
    names: list[str]
    successor: str | None = None
    item: int = 0
    any_dtype: bool = False


@dataclass
class Contents:
    about: dict[str, Any]
    inputs: list[Slot] = field(default_factory=list)
    outputs: list[Slot] = field(default_factory=list)
    data: dict[str, Array] = field(default_factory=dict)
    weights: dict[str, Array] = field(default_factory=dict)


def write(folder: Path, contents: Contents, files: Mapping[str, Path], home: Path) -> None:
    """A large file that another bundle in `home` has already is linked, not written again."""
    for array in (*contents.data.values(), *contents.weights.values()):
        if array.dtype.kind not in "biuf" or array.dtype.name.startswith("float8"):
            raise TypeError(f"numpy alone cannot hold {array.dtype}")
    slots = {"inputs": contents.inputs, "outputs": contents.outputs}
    about = {"format": script.FORMAT, **contents.about}
    about |= {side: list(map(asdict, found)) for side, found in slots.items()}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "bundle.json").write_text(json.dumps(about, indent=1) + "\n", "utf-8")
    if about["onnx"]:
        shutil.copyfile(script.__file__, folder / "repro.py")
    if contents.data:
        np.savez_compressed(folder / "data.npz", **contents.data)  # type: ignore[arg-type]
    if contents.weights:
        np.savez(draft := folder / "draft.npz", **contents.weights)  # type: ignore[arg-type]
        _place(draft, folder / "weights.npz", home.glob("*/weights.npz"))
        draft.unlink()
    for name, source in files.items():
        _place(source, folder / name, (other / name for other in home.iterdir()))


def read(folder: Path) -> dict[str, Any]:
    path = folder / "bundle.json"
    if not path.is_file():
        inside = sorted(str(found.parent) for found in folder.glob("*/bundle.json"))
        inside = [str(folder.parent)] if (folder.parent / path.name).is_file() else inside
        hint = f" Did you mean {inside[0]}?" if inside else ""
        raise UsageError(f"{folder} is not a repro bundle: it has no bundle.json.{hint}")
    try:
        about = json.loads(read_text(path))
        check_format(path, about["format"], script.FORMAT)
        provider = about["provider"], about["provider_options"]
        job = about.get("job") or about["export"] | {"providers": [provider]}  # an older bundle
        return {
            **{key: about[key] for key in ("onnx", "case", "inputs", "calls")},
            "job": {"exporter": None} | {key: job[key] for key in JOB_FIELDS if key in job},
            "lost_options": list(about.get("lost_options", ())),
            "subject": about["finding"]["subject"],
        }
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error!r}.") from None


def run_script(
    folder: Path, python: str, onnx: Path | None = None
) -> "subprocess.CompletedProcess[str]":
    """Our own copy of the script: a bundle from someone else is data, not code to run."""
    command = [python, script.__file__, str(folder.absolute())]
    command += ["--onnx", str(onnx.absolute())] if onnx else []
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def plain_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:60] or "case"


def _place(source: Path, target: Path, others: Iterable[Path]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    for other in others if source.stat().st_size > _LARGE else ():
        with suppress(OSError):
            if filecmp.cmp(source, other, shallow=False):
                os.link(other, target)
                return
    shutil.copyfile(source, target)
