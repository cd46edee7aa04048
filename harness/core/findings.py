"""One defect of an export, as plain data."""

import re
from dataclasses import dataclass, field, replace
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
# What narrows a code, so that nothing has to search a message for it.
Cause = Literal[
    "dropped-state",
    "wrong-state",
    "duplicated-weight",
    "axis-fixed",
    "declared-shape",
    "no-node-ran",
    "no-kernel",
    "unknown-operator",
    "too-new",
    "altered-weight",
    "inner-value",
    "frozen-branch",
    "no-evidence",
    "died",
    "out-of-memory",
    "harness-error",
    "needless-step",
    "metric",
    "broken-layer",
    "frozen-noise",
    "added-noise",
    "noise-distribution",
]
CheckName = Literal["export", "outputs", "state", "names", "ties", "modes", "generated"]

Severity = Literal["error", "warning"]
Stage = Literal["eager", "export", "capture", "translate", "optimize", "runtime-opt", "runtime"]
Rows = tuple[tuple[str, str], ...]

_ROW_START = re.compile(r"\n  (?=[a-z]+ )")
_NEXT_LINE = "\n" + " " * 10


@dataclass(frozen=True)
class Point:
    """One value of the graph, with the largest share of its allowance that it uses."""

    node: str
    share: float


@dataclass(frozen=True)
class Layer:
    """One layer of a half or quantized file. `added` is the signal-to-noise ratio of its own
    result in dB, and `cost` that of the output if this layer alone has its error. `fault` says
    how it is broken, if rounding does not explain that."""

    name: str
    node: str | None
    added: float
    cost: float
    fault: str | None = None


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
    layers: tuple[Layer, ...] = ()


@dataclass(frozen=True)
class Finding:
    """One defect of an export.

    Attributes:
        code: The kind of defect.
        subject: The output, input or weight at fault, or "model".
        message: `headline` and `rows` as text for a person.
        severity: "error", or "warning" for what does not fail a check.
        stage, node, source: The first wrong stage, graph node and `file:line`, where known.
        known: The reason of the known-fault entry that it matched.
        diagnosis: What else was learnt about it.
        cause: A fixed word that narrows `code`, if there is one.
        headline: What is wrong.
        rows: The details, as (label, text).
    """

    code: Code
    subject: str
    message: str
    severity: Severity = "error"
    stage: Stage | None = None
    node: str | None = None
    source: str | None = None
    known: str | None = None
    diagnosis: Diagnosis | None = None
    cause: Cause | None = field(default=None, compare=False)
    headline: str = field(default="", compare=False, repr=False)
    rows: Rows = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        """A finding may come as its message alone, as those of an older report do."""
        if self.message != _as_text(self.headline, self.rows):
            headline, rows = _as_data(self.message)
            object.__setattr__(self, "headline", headline)
            object.__setattr__(self, "rows", rows)

    def with_rows(self, **rows: str | None) -> "Finding":
        """With these rows after its own. An empty one is left out."""
        return self.reworded(rows=(*self.rows, *((k, text) for k, text in rows.items() if text)))

    def without_rows(self, *unwanted: tuple[str, str | None]) -> "Finding":
        return self.reworded(rows=tuple(row for row in self.rows if row not in unwanted))

    def reworded(self, headline: str | None = None, rows: Rows | None = None) -> "Finding":
        headline, rows = headline or self.headline, self.rows if rows is None else rows
        return replace(self, message=_as_text(headline, rows), headline=headline, rows=rows)

    @property
    def identity(self) -> tuple[Code, str]:
        """Equal for the same fault in another file, or on another provider."""
        return self.code, self.subject


def _as_text(headline: str, rows: Rows) -> str:
    lines = (f"  {label:<7} " + text.replace("\n", _NEXT_LINE) for label, text in rows)
    return "\n".join([headline, *lines])


def _as_data(message: str) -> tuple[str, Rows]:
    headline, *lines = _ROW_START.split(message)
    pairs = (line.partition(" ") for line in lines)
    rows = tuple((label, text.lstrip(" ").replace(_NEXT_LINE, "\n")) for label, _, text in pairs)
    return (headline, rows) if _as_text(headline, rows) == message else (message, ())
