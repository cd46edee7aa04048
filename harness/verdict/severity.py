"""How grave a finding is. It is an error, unless one of these rules makes it a warning."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

from harness.core.findings import Finding
from harness.verdict.constants import CLEAR, GROSS
from harness.verdict.judge import Difference

# By the class of a generated input, the error ratio from which a difference is an error.
ERROR_FROM = {
    "plausible": 0,
    "long size": GROSS,  # rounding adds up along it
    "provided for": CLEAR,  # by the model's own code: a branch, a window, a test for NaN
    "magnitude at a constant": GROSS,
    "extreme": inf,
    "undefined": inf,
}
# Causes that are always warnings, then rules that a finding of another cause may meet.
WARNINGS = {
    "weak-evidence": "The values agree, and that says little.",
    "not-answered": "Only the thresholds vouch for this file.",
    "saturated-sums": "The file is right, and this CPU still meets the thresholds with it.",
    "no-evidence": "Nothing informative was compared, so the report does not pass either.",
    "frozen-branch": "No input showed a difference.",
    "one-size": "The model itself took no other size.",
    "left-out": "The file lacks an input or output, and the rest was compared.",
    "extra-output": "The model has nothing to compare it with.",
    "port-name": "The input or output is right, but not where or what a caller may expect.",
    "lost-name": "The weight is there, and only loading by name suffers.",
    "weights-as-inputs": "The file was made to take them.",
    "row-order": "The rows are right as a set.",
    "seeded-noise": "The distribution is right, and only the model repeats itself.",
    "repeated-across-parts": "Separate files cannot share a tensor.",
    "not-restored": "The file had this flaw before `repair`.",
    "needless-step": "The file is right, with or without it.",
    "no value changed": "A write is dropped that changed nothing here.",
    "not tied": "A second copy of an untied weight only takes room.",
    "loads anyway": "onnxruntime loads a file from elsewhere that the checker refuses.",
    "dropout's first element": "onnxruntime seeds its Dropout so, and the paired runs agree.",
    **dict.fromkeys([*ERROR_FROM][1:], "A user is unlikely to meet this input."),
}


class Doubt(NamedTuple):
    """The rule by which a difference on a generated input is only a warning, and that in words."""

    rule: str
    why: str


def graded(finding: Finding, rule: str | None = None) -> Finding:
    """By its cause, or by a `rule` that it meets."""
    name = rule or finding.cause
    assert rule is None or rule in WARNINGS
    return replace(finding, severity="warning", softened_by=name) if name in WARNINGS else finding


def strictly(finding: Finding, is_strict: bool = True) -> Finding:
    return replace(finding, severity="error", softened_by=None) if is_strict else finding


def doubt_of(found: Sequence[Difference], given: Doubt | None) -> Doubt | None:
    """`given` is the class of the input, unless that is plausible."""
    ratio = max((difference.ratio for difference in found), default=0)
    least = ERROR_FROM[given.rule] if given else 0
    if ratio < least or least == inf:
        return given
    overflows = found and all(difference.comparison.overflows for difference in found)
    return Doubt("undefined", "PyTorch's own result is infinite, or nearly") if overflows else None
