"""The part of the `outputs` check that looks behind an output that says little."""

from harness.checks.observed import Observed
from harness.checks.outcome import Outcome, describe_input, subject_of, title
from harness.core.findings import Finding
from harness.core.wording import listed


def check_inner(seen: Observed) -> Outcome:
    """An output with a fixed tolerance is let be."""
    outcome = Outcome()
    if deaf := sorted(subject_of(key, seen.reference) for key in seen.explored.deaf):
        how = (
            "so the layers before it were compared too"
            if seen.can_look_inside
            else "so it says little"
        )
        outcome.notes.append(f"{listed(deaf)} hardly depends on the input, {how}")
    for port, node, function, comparison in seen.inner:
        if port.key not in seen.setup.tolerances.fixed:
            name, subject = title(port.key, seen.schema), subject_of(port.key, seen.reference)
            text = f"{name} agrees here, but a value behind it {comparison.headline}"
            outcome.add(
                Finding("value", subject, text, cause="inner-value").with_rows(
                    worst=comparison.worst,
                    value=f"{node}, where PyTorch runs {function}",
                    input=describe_input(seen.runs[0].trial),
                )
            )
    return outcome
