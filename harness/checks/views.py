"""One outcome from those of a check on each View of a file."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from harness.checks.observed import Observed
from harness.checks.outcome import Evidence, Outcome
from harness.core.errors import FaultError
from harness.core.findings import Finding
from harness.core.providers import REAL_HALF, WIDE_SUMS
from harness.core.scores import EXACT, NO_THRESHOLDS, describe, worst_first
from harness.core.wording import listed
from harness.verdict.bit_width import is_much_worse
from harness.verdict.severity import graded
from harness.verdict.similarity import signal_to_noise

_HIDDEN = "does not show this, since it computes in float32 where a GPU would not"
_ALONE = f"to check it in simulated fp16 alone, name the provider {REAL_HALF}"
_SEVEN_BITS = "quantize with reduce_range or unsigned weights, or set session.x64quantprecision=1"
_APPROXIMATE = "if that is on purpose, approximate=True or --approximate accepts it"


def joined(outcomes: Mapping[Observed, Outcome], tells: bool) -> Outcome:
    """The first has the coverage. If it `tells`, the notes answer each View's question."""
    (first, whole), *others = outcomes.items()
    if not first.view.is_derived and not others:
        return whole
    shipped = next(seen for seen in outcomes if not seen.view.name)
    found = {seen: (list(outcome.findings), outcome.evidence) for seen, outcome in outcomes.items()}
    answers = [note for seen, outcome in outcomes.items() for note in _answer(seen, outcome)]
    whole = replace(whole, findings=[], evidence={}, notes=answers * tells + whole.notes)
    for seen, (findings, evidence) in found.items():
        told = {error.identity for error in whole.errors}
        for finding in (finding for finding in findings if finding.identity not in told):
            where = evidence.get(finding)
            if where and seen.view.is_derived:
                finding = _as_seen(finding, where, seen, shipped, outcomes[shipped])
                where = replace(where, view=seen.view)
            if seen is first:
                whole.findings.append(finding)
                whole.evidence |= {finding: where} if where else {}
            else:
                whole.add(finding, where)
        if tells and seen.view.unanswered and not whole.errors:
            text = (
                f"whether it is the same function was not answered in full: {seen.view.unanswered}"
            )
            whole.add(graded(Finding("value", "model", text, cause="not-answered")))
    wide = next(
        (o for seen, o in others if seen.provider == WIDE_SUMS and seen is not shipped), None
    )
    for finding in _lost_to_saturation(wide, outcomes[shipped]) if wide else ():
        whole.add(finding)
    for _, outcome in others:
        whole.explained_by |= outcome.explained_by
        whole.text_scores = whole.text_scores or outcome.text_scores
        whole.detections = whole.detections or outcome.detections
        whole.skipped = None if whole.errors else whole.skipped or outcome.skipped
        if outcome.margin is not None:
            whole.margin = max(whole.margin or 0, outcome.margin)
        for name, figures in outcome.similarity.items():
            whole.similarity[name] = figures.worst(whole.similarity.get(name, figures))
    if any(seen.provider == REAL_HALF and o.similarity for seen, o in others):
        whole.rewrite(lambda f: f.with_rows(next=_ALONE) if f.code == "load-error" else f)
    return whole


def _lost_to_saturation(wide: Outcome, shipped: Outcome) -> Iterator[Finding]:
    for name in wide.similarity.keys() & shipped.similarity.keys():
        if is_much_worse(here := shipped.similarity[name], best := wide.similarity[name]):
            loss = f"{name} from {best.snr:.0f} to {here.snr:.0f} dB"
            text = f"this CPU's sums of 8-bit products saturate, which takes {loss}"
            finding = Finding("provider", "cpu", text, cause="saturated-sums")
            yield graded(finding).with_rows(next=_SEVEN_BITS)


def _answer(seen: Observed, outcome: Outcome) -> list[str]:
    view, similar = seen.view, seen.tolerances.similar
    if view.file and outcome.margin is not None:
        verdict = "another function" if outcome.errors else "the same function on the example"
        return [f"{view.name}, it is {verdict}", *view.notes]
    if not (similar and outcome.similarity):
        return []
    figures = (f"{found.output} has {found}" for found in worst_first(outcome.similarity.values()))
    text = f"{view.name or f'checked as {similar.precision}'}: {listed(figures, 2)}"
    text += ", as its bit widths predict" * (similar.is_predicted and not outcome.errors)
    least = f"the least allowed is {describe(**vars(similar.least))}"
    return [text, *[least] * (similar.least != NO_THRESHOLDS)]


def _as_seen(
    finding: Finding, where: Evidence, seen: Observed, shipped: Observed, its: Outcome
) -> Finding:
    view = seen.view
    if view.name and finding.severity == "error":
        finding = finding.reworded(f"{view.name}, {finding.headline}")
    if view.file:
        return finding.with_rows(weights=view.weights, **_beside_the_rounding(where, shipped))
    if view.name and view.provider == REAL_HALF and its.margin is not None:
        return finding.with_rows(cpu=_HIDDEN)
    return finding


def _beside_the_rounding(where: Evidence, shipped: Observed) -> dict[str, str]:
    key, call, run = where.key, where.call - 1, where.run
    with suppress(FaultError, LookupError):
        if key and key in run.steps[call]:
            expected, own = run.trial.steps[call][key], run.steps[call][key]
            rounded = shipped.run_once(run.trial).steps[call][key]
            fault = signal_to_noise(expected, own)
            rounding = signal_to_noise(replace(expected, value=own), rounded)
            if own.shape == expected.value.shape and fault > -EXACT:
                side = "smaller" if fault > rounding else "larger"
                size = f"{side} than the file's rounding: the bug is {fault:.0f} dB below the "
                size += f"signal, and the rounding {rounding:.0f} dB"
                return {"size": size, "next": _APPROXIMATE * (fault > rounding)}
    return {}
