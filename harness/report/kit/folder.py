"""The files of a kit. docs/reference/formats.md describes them."""

import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from harness.core.arrays import Array
from harness.core.runtimes import OTHER_RUNTIMES
from harness.report.kit import check
from harness.report.results import Report

ABOUT, SCRIPT, MODEL = "kit.json", "check.py", "model.onnx"


@dataclass(frozen=True)
class DataSet:
    """One call. The last three are by output, and `rules` are those of `check.fault_in`."""

    label: str
    feeds: Mapping[str, Array]
    expected: Mapping[str, Array]
    allowed: Mapping[str, Array]
    rules: Mapping[str, dict[str, Any]]


def write_data_sets(folder: Path, data_sets: Iterable[DataSet]) -> dict[str, Any]:
    about: dict[str, Any] = {"data_sets": []}
    for number, one in enumerate(data_sets):
        (home := folder / f"test_data_set_{number}").mkdir()
        for kind, arrays in (
            ("input", one.feeds),
            ("output", one.expected),
            ("tolerance", one.allowed),
        ):
            for place, (name, array) in enumerate(arrays.items()):
                onnx.save_tensor(
                    onnx.numpy_helper.from_array(array, name), home / f"{kind}_{place}.pb"
                )
        about["data_sets"].append({"label": one.label, "rules": [*one.rules.values()]})
        about |= {"inputs": [*one.feeds], "outputs": [*one.expected]}
    return about


def finish(folder: Path, about: Mapping[str, Any], report: Report) -> None:
    """The folder has its model and data sets already."""
    first, runtimes = report.results[0], OTHER_RUNTIMES.values()
    names = {r.name: f"{r.name}-{r.devices[0]}" for r in runtimes}
    names |= {name: name for r in runtimes for name in (f"{r.name}-{d}" for d in r.devices)}
    errors = (f for f in report.findings if f.severity == "error" or f.cause == "no-evidence")
    whole = {
        "format": check.FORMAT,
        "onnx": MODEL,
        "few_bits": sorted(check.few_bits(folder / MODEL)),
        "sha256": check.digest_of(folder / MODEL),
        "file": {key: getattr(first, key) for key in ("case", "exporter", "mode", "lift", "opset")},
        "environment": {key: report.environment[key] for key in ("onnx-parity", "torch", "seed")},
        "errors": [
            {"code": f.code, "subject": f.subject, "headline": f.headline, "rows": []}
            for f in errors
            if not f.known and f.stage not in ("runtime", "runtime-opt")
        ],
        "runtimes": names,
        "packages": {runtime.name: runtime.package for runtime in runtimes},
        **about,
    }
    (folder / ABOUT).write_text(json.dumps(whole, indent=1) + "\n", "utf-8")
    shutil.copyfile(check.__file__, folder / SCRIPT)
    for file in (file for runtime in runtimes for file in runtime.files):
        shutil.copyfile(file, folder / file.name)
