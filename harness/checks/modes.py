"""The `modes` check: the export from fake tensors is the same as the one from real tensors."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

from harness.checks.observed import Observed
from harness.checks.outcome import Outcome, on_input, title
from harness.core.findings import Finding
from harness.core.schema import Port, Schema
from harness.verdict.expected import with_noise
from harness.verdict.judge import judge_value
from harness.verdict.tolerance import Tolerances

_SIDES = ("real mode", "fake mode")


def check_modes(seen: Observed, tolerances: Tolerances) -> Outcome:
    twin = seen.other_mode
    outcome = Outcome(list(_compare_schemas(fake=seen.schema, real=twin.schema)))
    for real, fake in zip(twin.runs, seen.runs, strict=True):
        if len(real.steps) != len(fake.steps):
            text = f"only the {_SIDES[len(fake.steps) > len(real.steps)]} file runs to the end"
            failure = real.failure or fake.failure
            finding = Finding("mode-mismatch", "model", text, cause="mode-run")
            outcome.add(
                on_input(finding.with_rows(error=failure.message if failure else None), real.trial)
            )
        for expected, ours, theirs in zip(real.trial.steps, real.steps, fake.steps, strict=False):
            for key in [key for key in expected if key in ours and key in theirs]:
                baseline = replace(expected[key], value=ours[key], is_number=False, by_parts=False)
                if (
                    ours[key].shape != baseline.noise.shape
                    or ours[key].dtype != expected[key].value.dtype
                ):
                    baseline = with_noise(ours[key], None, [])
                comparison = judge_value(baseline, theirs[key], tolerances.of(key), _SIDES)
                outcome.compared(comparison)
                if comparison.code:
                    text = f"{title(key, twin.schema)} {comparison.headline}"
                    finding = Finding("mode-mismatch", key.source, text, cause="mode-value")
                    outcome.add(on_input(finding.with_rows(worst=comparison.worst), real.trial))
    if outcome.margin is None and not outcome.findings:
        outcome.skipped = "neither file runs"
    return outcome


def _compare_schemas(real: Schema, fake: Schema) -> Iterator[Finding]:
    for side, ports in (
        ("input", (real.inputs, fake.inputs)),
        ("output", (real.outputs, fake.outputs)),
    ):
        for position, pair in enumerate(zip_longest(*ports)):
            ours, theirs = map(_describe, pair)
            if ours != theirs:
                place = f"{side} {position}"
                finding = Finding(
                    "mode-mismatch",
                    place,
                    f"graph {place} differs between the modes",
                    cause="mode-ports",
                )
                yield finding.with_rows(real=ours, fake=theirs)


def _describe(port: Port | None) -> str:
    """The exporter numbers its own axis names afresh each time, so those are left out."""
    if port is None:
        return "absent"
    shape = ", ".join(str(dim) if isinstance(dim, int) else "dynamic" for dim in port.shape or ())
    return f'"{port.name}": {port.dtype}[{shape}], {port.role} {port.source}'
