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
class Point:
    """One value of the graph, with the largest share of its allowance that it uses."""

    node: str
    share: float


@dataclass(frozen=True)
class Diagnosis:
    """What was learnt about a finding beyond its stage, node and source line.

    `culprit` is the optimizer's pass. `trail` follows the graph in order. `error_map` has the
    output of `shape` as rows of digits, from 0 for equal up to 9; 5 and above are wrong.
    """

    operator: str | None = None
    module: str | None = None
    culprit: str | None = None
    remedy: str | None = None
    bundle: str | None = None
    trail: tuple[Point, ...] = ()
    shape: tuple[int, ...] = ()
    error_map: tuple[str, ...] = ()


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
    diagnosis: Diagnosis | None = None
