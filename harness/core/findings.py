"""One defect of an export, as plain data."""

from collections.abc import Iterable, Sequence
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
    "dropped-state", "wrong-state", "duplicated-weight", "axis-fixed", "declared-shape",
    "no-node-ran", "no-kernel", "unknown-operator", "too-new", "altered-weight", "inner-value",
    "frozen-branch", "no-evidence", "died", "out-of-memory", "harness-error", "needless-step",
    "metric", "broken-layer", "frozen-noise", "added-noise", "noise-distribution", "wrong-value",
    "wrong-shape", "wrong-dtype", "weights-pending", "weights-as-inputs", "unbound-input",
    "not-restored", "other-opset", "checker", "later-call", "not-returned", "extra-output",
    "weak-evidence", "mode-run", "mode-ports", "mode-value", "seeded-noise", "left-out",
    "port-name", "row-order", "one-size", "spare-output", "repeated-across-parts",
    "depends-on-batch", "unavailable", "lost-name", "false-tie", "wrong-name", "refused",
    "exporter-raised", "pass-raised", "unreadable", "not-written", "runtime-died", "not-answered",
    "saturated-sums", "training-mode", "stale-weights", "swapped-inputs", "swapped-outputs",
    "channel-order", "input-scale", "input-normalisation", "layout", "output-activation",
    "export-only-code", "resize-filter", "preprocessing", "postprocessing", "lower-precision",
    "not-as-configured",
]  # fmt: skip
CheckName = Literal["export", "outputs", "state", "names", "ties", "modes", "generated"]

Severity = Literal["error", "warning"]
Stage = Literal["eager", "export", "capture", "translate", "optimize", "runtime-opt", "runtime"]
Rows = tuple[tuple[str, str], ...]

NO_STATE, ONE_MODE = DOES_NOT_APPLY = (  # the reasons for a skip that leave no gap
    "the model changes no state and no input",
    "comparing the modes needs both real and fake",
)
NEXT_LINE = "\n" + " " * 10


@dataclass(frozen=True)
class Point:
    """One value of the graph, with the largest share of its tolerance that it uses."""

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
class Picture:
    """`png` is in base64."""

    caption: str
    png: str


@dataclass(frozen=True)
class Diagnosis:
    """What was learnt about a finding beyond its stage, node and source line.

    `culprit` is the optimizer's pass. `trail` follows the graph in order. `error_map` has the
    output of `shape` as rows of digits, from 0 for equal up to 9; 5 and above are wrong. `span`
    has the nodes that hold the fault, where no one of them could be shown to.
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
    span: tuple[str, ...] = ()
    pictures: tuple[Picture, ...] = ()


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
        cause: A fixed word that narrows `code`. Only an old report may have none.
        softened_by: The rule by which it is a warning.
        names: The weights that it stands for, if they are several.
        headline: What is wrong.
        rows: The details, as (label, text).
    """

    code: Code
    subject: str
    headline: str
    severity: Severity = "error"
    stage: Stage | None = None
    node: str | None = None
    source: str | None = None
    known: str | None = None
    diagnosis: Diagnosis | None = None
    cause: Cause | None = None
    rows: Rows = ()
    softened_by: str | None = None
    names: tuple[str, ...] = ()
    message: str = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", as_text(self.headline, self.rows))

    def with_rows(self, **rows: str | None) -> "Finding":
        """With these rows after its own. An empty one is left out."""
        return self.reworded(rows=(*self.rows, *((k, text) for k, text in rows.items() if text)))

    def without_rows(self, *unwanted: tuple[str, str | None]) -> "Finding":
        return self.reworded(rows=tuple(row for row in self.rows if row not in unwanted))

    def reworded(self, headline: str | None = None, rows: Rows | None = None) -> "Finding":
        rows = self.rows if rows is None else rows
        return replace(self, headline=headline or self.headline, rows=rows)

    @property
    def identity(self) -> tuple[Code, str]:
        """Equal for the same fault in another file, or on another provider."""
        return self.code, self.subject


def as_text(headline: str, rows: Iterable[Sequence[str]]) -> str:
    lines = (f"  {label:<7} " + text.replace("\n", NEXT_LINE) for label, text in rows)
    return "\n".join([headline, *lines])
