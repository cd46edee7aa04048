"""onnxruntime's CPU provider computes a half file in float32, so it is judged a second time."""

from dataclasses import replace

from harness.checks.outcome import Outcome
from harness.core.findings import Finding
from harness.core.measure.scores import worst_first
from harness.core.providers import REAL_HALF
from harness.core.wording import listed

_HOW = "in real half arithmetic"
_HIDDEN = "does not show this, since it computes in float32 where a GPU would not"
_MADE_UP = "half precision has less room on an input that is made up, so this is a warning"
_ALONE = f"to judge it {_HOW} alone, name the provider {REAL_HALF}"


def with_real_half(outcome: Outcome, rounded: Outcome) -> Outcome:
    """`rounded` is the same check on the graph in which each value is rounded to its type."""
    known = {(f.identity, f.severity) for f in outcome.findings}
    known |= {(error.identity, "warning") for error in outcome.errors}
    for finding in (f for f in rounded.findings if (f.identity, f.severity) not in known):
        evidence = rounded.evidence.get(finding)
        finding = finding.reworded(f"{_HOW}, {finding.headline}")
        finding = finding.with_rows(cpu=None if outcome.margin is None else _HIDDEN)
        is_mild = rounded.examples and evidence and evidence.key and not evidence.is_gross
        if is_mild and finding.severity == "error":
            finding = replace(finding, severity="warning").with_rows(note=_MADE_UP)
        outcome.add(finding, evidence and replace(evidence, provider=REAL_HALF))
    if rounded.similarity:
        worst = worst_first(rounded.similarity.values())
        outcome.notes.append(f"{_HOW}: {listed((f'{s.output} has {s}' for s in worst), 2)}")
        outcome.rewrite(_with_the_way_round)
    for name, found in rounded.similarity.items():
        outcome.similarity[name] = found.worst(outcome.similarity.get(name, found))
    if rounded.margin is not None:
        outcome.margin = max(outcome.margin or 0, rounded.margin)
    return outcome


def _with_the_way_round(finding: Finding) -> Finding:
    """The CPU provider has few kernels for bfloat16."""
    return finding.with_rows(next=_ALONE) if finding.code == "load-error" else finding
