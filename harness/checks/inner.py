"""The part of the `outputs` check that looks behind a label, a flag or a saturated value."""

from collections.abc import Iterator

from harness.checks.observed import Observed
from harness.checks.outcome import describe_input, subject_of, title
from harness.core.findings import Finding

_CLEARLY = 10  # times the allowance; an inner value was never promised to the last bit


def check_inner(seen: Observed) -> Iterator[Finding]:
    """For each output, the earliest value that is wrong. One with a fixed tolerance is let be."""
    for inner in reversed(seen.inner):
        key, comparison = inner.output.key, inner.comparison
        if comparison.excess > _CLEARLY and key not in seen.setup.measure.fixed:
            name = title(key, seen.schema)
            text = f"{name} agrees here, but a value behind it {comparison.headline}"
            yield Finding(
                "value", subject_of(key, seen.reference), text, cause="inner-value"
            ).with_rows(
                worst=comparison.worst,
                value=f"{inner.node}, where PyTorch runs {inner.function}",
                input=describe_input(seen.runs[0].trial),
            )
