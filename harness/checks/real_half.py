"""onnxruntime's CPU provider computes a half file in float32, so it is judged a second time."""

from collections.abc import Callable
from dataclasses import replace

from harness.checks.file_runs import FileRun
from harness.checks.observed import Observed
from harness.checks.outcome import Evidence, Outcome
from harness.core.findings import Finding
from harness.core.providers import REAL_HALF
from harness.core.scores import THRESHOLDS, worst_first
from harness.core.wording import listed
from harness.verdict.judge import judge_value
from harness.verdict.severity import graded
from harness.verdict.tolerance import Similar

_HOW = "in real half arithmetic"
_HIDDEN = "does not show this, since it computes in float32 where a GPU would not"
_MADE_UP = "half precision has less room on an input that is made up, so this is a warning"
_ALONE = f"to judge it {_HOW} alone, name the provider {REAL_HALF}"


def with_real_half(
    outcome: Outcome, seen: Observed, rule: Callable[[Observed], Outcome]
) -> Outcome:
    """`seen` is the graph in which each value is rounded to its type."""
    rounded, tolerances = rule(seen), seen.setup.tolerances
    told, known = (
        {e.identity for e in outcome.errors},
        {(f.identity, f.severity) for f in outcome.findings},
    )
    for finding in rounded.findings:
        if finding.identity in told or (finding.identity, finding.severity) in known:
            continue
        evidence = rounded.evidence.get(finding)
        # A half model's own kernels round less often than a graph's nodes do.
        if tolerances.is_elementwise and (
            evidence is None or _is_similar(evidence.run, evidence, seen)
        ):
            continue
        finding = finding.reworded(f"{_HOW}, {finding.headline}")
        finding = finding.with_rows(cpu=None if outcome.margin is None else _HIDDEN)
        if (
            rounded.examples
            and evidence
            and finding.severity == "error"
            and _is_mild(evidence, seen)
        ):
            finding = graded(finding, "made-up input").with_rows(note=_MADE_UP)
        outcome.add(finding, evidence and replace(evidence, provider=REAL_HALF))
    outcome.explained_by |= rounded.explained_by
    if tolerances.is_elementwise:
        outcome.notes += [f"also run {_HOW}"] * bool(rounded.margin is not None or rounded.examples)
        return outcome
    if rounded.similarity:
        worst = worst_first(rounded.similarity.values())
        outcome.notes.append(f"{_HOW}: {listed((f'{s.output} has {s}' for s in worst), 2)}")
        outcome.rewrite(_with_the_way_round)
    for name, found in rounded.similarity.items():
        outcome.similarity[name] = found.worst(outcome.similarity.get(name, found))
    if rounded.margin is not None:
        outcome.margin = max(outcome.margin or 0, rounded.margin)
    return outcome


def _is_mild(evidence: Evidence, seen: Observed) -> bool:
    """An overflow never is, though its result may be finite: without it the file would be right."""
    if evidence.key is None or evidence.is_gross:
        return False
    shown = filter(None, (evidence, evidence.unshrunk))
    return not any(_is_similar(seen.without_overflow(e.run.trial), e, seen) for e in shown)


def _is_similar(run: FileRun, evidence: Evidence, seen: Observed) -> bool:
    key, call = evidence.key, evidence.call - 1
    if key is None or call >= len(run.steps) or key not in run.steps[call]:
        return False
    similar = seen.setup.tolerances.similar or Similar("half", THRESHOLDS["half"])
    found = judge_value(evidence.run.trial.steps[call][key], run.steps[call][key], similar)
    if (
        seen.setup.tolerances.is_elementwise and found.similarity
    ):  # no rough run gave its parts room
        return found.similarity.meets(similar.least)
    return found.code is None


def _with_the_way_round(finding: Finding) -> Finding:
    """The CPU provider has few kernels for bfloat16."""
    return finding.with_rows(next=_ALONE) if finding.code == "load-error" else finding
