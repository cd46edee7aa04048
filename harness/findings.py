"""One defect of an export, as plain data."""

from dataclasses import dataclass
from typing import Literal

Code = Literal[
    "value",
    "shape",
    "dtype",
    "missing-output",
    "state",
    "name",
    "tie",
    "mode-mismatch",
    "export-error",
    "invalid-model",
    "load-error",
    "run-error",
    "crash",
    "timeout",
    "provider",
]
Severity = Literal["error", "warning"]
Stage = Literal["capture", "translate", "optimize", "runtime-opt", "runtime"]


@dataclass(frozen=True)
class Finding:
    """`subject` is the output or weight at fault; `known` is the reason of a known-fault entry."""

    code: Code
    subject: str
    message: str
    severity: Severity = "error"
    stage: Stage | None = None
    node: str | None = None
    source: str | None = None
    known: str | None = None
