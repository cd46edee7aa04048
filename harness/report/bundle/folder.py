"""The files of a bundle. docs/reference/formats.md describes them."""

import filecmp
import json
import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from harness.core import values
from harness.core.arrays import Array, numpy_dtype
from harness.core.errors import UsageError
from harness.core.files import check_format, read_text
from harness.core.migrations import exporter_in
from harness.core.progress import LOG
from harness.core.providers import REAL_HALF
from harness.core.runtimes import ADAPTERS, OTHER_RUNTIMES
from harness.core.wording import listed
from harness.report.bundle import script

# The options that decide an export and its verdict. A bundle can set no others, such as paths.
JOB_FIELDS = (
    *("exporter", "modes", "opset", "lift", "export_options"),
    *("providers", "rtol", "atol", "seed", "timeout"),
)

_IF_SET = "recipe", "precision", "thresholds", "approximate", "session_options"
_LARGE = 2**20  # bytes; a smaller file is copied, so that it can be overwritten safely


@dataclass(frozen=True)
class BundlePort:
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
    inputs: list[BundlePort] = field(default_factory=list)
    outputs: list[BundlePort] = field(default_factory=list)
    data: dict[str, Array] = field(default_factory=dict)
    weights: dict[str, Array] = field(default_factory=dict)


def write(folder: Path, contents: Contents, files: Mapping[str, Path], home: Path) -> None:
    """A large file that another bundle in `home` has already is linked, not written again. onnx
    refuses external data that is linked, so that is copied."""
    carried = _as_plain_arrays(contents)
    slots = {"inputs": contents.inputs, "outputs": contents.outputs}
    about = {"format": script.FORMAT, **contents.about, "carried": carried}
    about |= {side: list(map(asdict, found)) for side, found in slots.items()}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "bundle.json").write_text(json.dumps(about, indent=1) + "\n", "utf-8")
    if about["onnx"]:
        shutil.copyfile(script.__file__, folder / "repro.py")
        other = OTHER_RUNTIMES.get(about.get("runtime", ""))
        for file in other.files if other else ():
            shutil.copyfile(file, folder / file.name)
    if contents.data:
        np.savez_compressed(folder / "data.npz", **contents.data)  # type: ignore[arg-type]
    if contents.weights:
        np.savez(draft := folder / "draft.npz", **contents.weights)  # type: ignore[arg-type]
        _place(draft, folder / "weights.npz", home.glob("*/weights.npz"))
        draft.unlink()
    for name, source in files.items():
        if name != "model.onnx":
            _place(source, folder / name, ())
            continue
        from harness.report.bundle.privacy import copy_without_notes  # `replay` needs no onnx

        copy_without_notes(source, draft := folder / "draft.onnx")
        _place(draft, folder / name, home.glob("*/model.onnx"))
        draft.unlink()


def _as_plain_arrays(contents: Contents) -> dict[str, str]:
    """numpy alone has no bfloat16 or float8, so their bits are stored, with a table of what each
    pattern means. Returns the dtype of each such array."""
    carried = {}
    for arrays in (contents.data, contents.weights):
        for name, array in list(arrays.items()):
            if isinstance(array, list):
                raise TypeError("a reproducer cannot hold an input that is a sequence")
            if array.dtype.name in script.ONNX_TYPES:
                bits = np.dtype(f"uint{8 * array.itemsize}")
                arrays[name], carried[name] = array.view(bits), array.dtype.name
                patterns = np.arange(256**array.itemsize, dtype=bits).view(array.dtype)
                contents.data[f"values_{array.dtype.name}"] = patterns.astype(np.float32)
    return carried


def read_arrays(folder: Path, about: Mapping[str, Any]) -> dict[str, Array]:
    with np.load(folder / "data.npz", allow_pickle=False) as data:
        dtypes = {name: numpy_dtype(dtype) for name, dtype in about["carried"].items()}
        return {name: array.view(dtypes.get(name, array.dtype)) for name, array in data.items()}


def read(folder: Path) -> dict[str, Any]:
    path = folder / "bundle.json"
    if not path.is_file():
        inside = sorted(str(found.parent) for found in folder.glob("*/bundle.json"))
        inside = [str(folder.parent)] if (folder.parent / path.name).is_file() else inside
        hint = f" Did you mean {inside[0]}?" if inside else ""
        raise UsageError(f"{folder} is not a reproducer: it has no bundle.json.{hint}")
    try:
        about = json.loads(read_text(path))
        check_format(path, about["format"], script.FORMAT)
        provider = about["provider"], about["provider_options"]
        job = about.get("job") or about["export"] | {"providers": [provider]}  # an older bundle
        if not isinstance(job.get("recipe", {}), dict):
            raise TypeError("its recipe is no table")
        if about["provider"] == "CPUExecutionProvider" and "job" not in about:
            job["providers"] = ["cpu"]  # that release took any option for it, and applied none
        if any(provider.library for provider in values.providers("providers", job["providers"])):
            raise ValueError("it names a library to load")
        job["providers"] = [
            (provider.name, _harmless(provider.own_options))
            for provider in values.providers("providers", job["providers"])
        ]
        job["exporter"] = exporter_in(about["format"], job.get("exporter"))
        if "session_options" in job:
            job["session_options"] = _harmless(job["session_options"])
        return {
            "plugin": about.get("plugin"),
            "is_real_half": about["provider_options"] == dict(REAL_HALF.options),
            "carried": dict(about.get("carried", {})),
            **{key: about[key] for key in ("onnx", "case", "inputs", "calls")},
            "job": {k: job[k] for k in (*JOB_FIELDS, *_IF_SET) if k in job},
            "lost_options": list(about.get("lost_options", ())),
            "subject": about["finding"]["subject"],
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error!r}.") from None


def _harmless(options: dict[str, Any]) -> dict[str, Any]:
    kept = script.harmless(options)
    if spare := sorted(options.keys() - kept.keys()):
        LOG.info("left out stored options that can write or load files: %s", listed(spare))
    return kept


def run_script(
    folder: Path, python: str, onnx: Path | None = None, libraries: Iterable[str] = ()
) -> "subprocess.CompletedProcess[str]":
    """Our own copy of the script: a bundle from someone else is data, not code to run."""
    command = [python, script.__file__, str(folder.absolute()), f"--adapters={ADAPTERS}"]
    command += ["--onnx", str(onnx.absolute())] if onnx else []
    command += [f"--library={library}" for library in libraries]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def _place(source: Path, target: Path, others: Iterable[Path]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    for other in others if source.stat().st_size > _LARGE else ():
        with suppress(OSError):
            if filecmp.cmp(source, other, shallow=False):
                os.link(other, target)
                target.chmod(0o444)  # a write to it would change the other bundle too
                return
    shutil.copyfile(source, target)
