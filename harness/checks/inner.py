"""The part of the `outputs` check that looks behind a label, a flag or a saturated value."""

from collections.abc import Iterator

from harness.checks.observed import Observed
from harness.checks.outcome import describe_input, subject_of, title
from harness.core.findings import Finding


def check_inner(seen: Observed) -> Iterator[Finding]:
    """An output with a fixed tolerance is let be."""
    for port, node, function, comparison in seen.inner:
        if port.key not in seen.setup.tolerances.fixed:
            name, subject = title(port.key, seen.schema), subject_of(port.key, seen.reference)
            text = f"{name} agrees here, but a value behind it {comparison.headline}"
            yield Finding("value", subject, text, cause="inner-value").with_rows(
                worst=comparison.worst,
                value=f"{node}, where PyTorch runs {function}",
                input=describe_input(seen.runs[0].trial),
            )
