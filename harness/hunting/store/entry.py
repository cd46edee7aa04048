"""One confirmed cause: a folder with its script, its report and its data."""

import hashlib
import json
import re
import tempfile
import textwrap
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from harness.core.files import from_versioned, read_json
from harness.core.findings import Stage
from harness.core.runtimes import OTHER_RUNTIMES
from harness.core.staging import staged
from harness.core.wording import plain_name
from harness.report.render.markdown import block, span

FORMAT = 1
DATA, REPORT, SCRIPT = "entry.json", "report.md", "repro.py"
FROM_PYTORCH, TENSORS = "from_pytorch.py", "tensors.safetensors"
FAULTS, RUNTIME, NO_REPORT = "faults", "onnxruntime", "no report found"

Symptom = Literal[
    "wrong-result", "wrong-dtype", "invalid-file", "run-error", "export-error", "crash", "hang"
]
Sight = Literal["shows", "gone", "unknown"]

_EXPECTED = {
    "wrong-result": "The file gives what eager PyTorch gives.",
    "wrong-dtype": "The file gives the dtype that eager PyTorch gives.",
    "invalid-file": "The file is valid, and the runtime loads it.",
    "export-error": "The export works, or says what it does not support.",
    "run-error": "The file runs on an input that eager PyTorch takes.",
    "crash": "A result or an error message, with the process still alive.",
    "hang": "A result or an error message, within the time limit.",
}
_BRIEF = 160
_VERSIONS = "torch", "onnxscript", "onnx", "onnx-ir", "onnxruntime", "numpy", "python"


@dataclass(frozen=True)
class Cause:
    """`subject` is the exporter, pass or runtime at fault. `operator` may be a rewrite rule."""

    subject: str
    stage: Stage
    symptom: Symptom
    operator: str

    @property
    def name(self) -> str:
        """Of its folder. The digest tells apart what a file system would not."""
        parts = self.subject, self.operator, self.kind
        digest = hashlib.sha256(repr((*parts, self.stage)).encode()).hexdigest()[:4]
        return "-".join([*(plain_name(part)[:40].lower() for part in parts), digest])

    @property
    def kind(self) -> str:
        """One flaw can fail loudly in several ways."""
        return self.symptom if self.is_silent else "failure"

    @property
    def is_silent(self) -> bool:
        return self.symptom in ("wrong-result", "wrong-dtype")


@dataclass(frozen=True)
class CatalogueEntry:
    """`operators` are those that it needs, and `origin` is the case that it was cut from. `came` is
    what the script said. `export` is how to make its file, unless that needs a user's code. A
    catalogue adds `versions`, what the script does on each torch, and the next three."""

    cause: Cause
    headline: str
    operators: tuple[str, ...]
    origin: str
    environment: dict[str, Any] = field(default_factory=dict)
    worst: str | None = None
    blame: str | None = None
    came: str = ""
    export: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    is_listed: bool = False
    upstream: str | None = None
    remedy: str | None = None
    in_decomposition: bool = False  # the export fails before any translation has run
    own_tensors: int = 0  # that still have values of a user's model or inputs

    @property
    def project(self) -> str:
        subject = self.cause.subject
        for other in OTHER_RUNTIMES.values():
            if subject.partition(" ")[0] == other.package:
                return other.project
        if subject.startswith(RUNTIME):
            return "microsoft/onnxruntime"
        if subject == "dynamo" and self.cause.stage != "capture" and not self.in_decomposition:
            return "microsoft/onnxscript"
        is_torchs = subject in ("dynamo", "torchscript")
        return "pytorch/pytorch" if is_torchs else f"whoever wrote {subject}"

    @property
    def privacy(self) -> str:
        if not self.own_tensors:
            return "Every tensor in the script is made up."
        return (
            f"The script holds real weights or inputs, in {self.own_tensors} of its tensors: "
            "made-up values did not show the fault."
        )

    @property
    def brief(self) -> str:
        return textwrap.shorten(self.headline, _BRIEF, placeholder=" ...")

    @property
    def sights(self) -> dict[str, str]:
        return {str(self.environment.get("torch")).partition("+")[0]: "shows", **self.versions}


@dataclass(frozen=True)
class NewEntry:
    """An entry that no script has confirmed yet. Each choice is a set of files, the best first."""

    entry: CatalogueEntry
    choices: tuple[Mapping[str, bytes], ...]


def of_any_rank(operator: str) -> str:
    """`avg_pool2d` shares its code with `avg_pool3d`."""
    return re.sub(r"[123]d(?=_|\b)", "Nd", operator)


def write_entry(entry: CatalogueEntry, files: Mapping[str, bytes], folder: Path) -> None:
    """Whole or not at all."""
    files = {**files, DATA: as_versioned(entry), REPORT: _report(entry, files).encode()}
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".parity-") as scratch:
        (draft := Path(scratch, "entry")).mkdir()
        for name, content in files.items():
            (draft / name).write_bytes(content)
        draft.replace(folder)


def update_entry(entry: CatalogueEntry, folder: Path) -> None:
    with staged(folder / DATA) as draft:
        draft.write_bytes(as_versioned(entry))


def as_versioned(data: Any) -> bytes:
    return json.dumps({"format": FORMAT, **asdict(data)}, indent=1).encode() + b"\n"


def read_entry(folder: Path) -> CatalogueEntry:
    return read_versioned(CatalogueEntry, folder / DATA)


def read_versioned(kind: type, path: Path) -> Any:
    return from_versioned(kind, read_json(path), FORMAT, path, "from a hunt")


def _report(entry: CatalogueEntry, files: Mapping[str, bytes]) -> str:
    cause, beside = entry.cause, f" It needs `{TENSORS}` beside it." * (TENSORS in files)
    names = *_VERSIONS, *entry.environment.keys() & {r.package for r in OTHER_RUNTIMES.values()}
    versions = (f"{name} {entry.environment.get(name)}" for name in names)
    # The script's own words, where it has them, so that no error or limit is stated twice.
    came = "" if cause.symptom in ("crash", "hang") else entry.came
    what = next((o for o in entry.operators if of_any_rank(o) == cause.operator), cause.operator)
    parts = [
        f"# {span(cause.subject)}: {cause.symptom.replace('-', ' ')} with {span(what)}",
        f"For: {span(entry.project)}",
        "## Expected",
        _EXPECTED[cause.symptom],
        "## What came",
        block(came or entry.headline),
        *(["## Where", block(entry.blame)] if entry.blame else []),
        "## To reproduce",
        f"This exits with an error while the fault is there.{beside}",
        *[entry.privacy] * bool(entry.own_tensors),
        block(files[SCRIPT].decode().rstrip(), "python"),
        "## Versions",
        block("\n".join(versions)),
    ]
    return "\n\n".join(parts) + "\n"
