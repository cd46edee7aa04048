"""The `names` and `ties` checks: the file's initializers against the model's weights."""

from collections.abc import Iterator

from harness.artifact.file import Record
from harness.artifact.weights.account import WeightMap
from harness.artifact.weights.entries import Entry
from harness.checks.observed import Observed
from harness.checks.outcome import Outcome
from harness.core.findings import Finding, Severity
from harness.core.measure.criteria import Measure
from harness.core.wording import in_bytes, listed

_NO_WEIGHTS = "the model has no weights"


def check_names(seen: Observed, measure: Measure) -> Outcome:
    """A weight's name must not hold another weight, and should hold its own."""
    if not (weights := seen.weights).entries:
        return Outcome(skipped=_NO_WEIGHTS)
    return Outcome([*_misnamed(weights), *_lost_names(weights)])


def check_ties(seen: Observed, measure: Measure) -> Outcome:
    """Each weight must be stored once, however many names or readers it has."""
    if not (weights := seen.weights).entries:
        return Outcome(skipped=_NO_WEIGHTS)
    findings = [finding for entry in weights.entries for finding in _duplicates(entry)]
    if seen.model.is_fake:
        findings += _recorded_ties(weights, Record.read_from(seen.graph))
    return Outcome(findings, weights=tuple(entry.account() for entry in weights.entries))


def _recorded_ties(weights: WeightMap, record: Record) -> Iterator[Finding]:
    """A fake export may take one name for another only if the model ties them."""
    by_name = {name: entry for entry in weights.entries for name in entry.names}
    for name, aliases in record.pending.items():
        if len({by_name[alias] for alias in aliases if alias in by_name}) > 1:
            text = f"the file has one input for {listed(aliases)}, which the model does not tie"
            yield Finding("tie", name, text)


def _misnamed(weights: WeightMap) -> Iterator[Finding]:
    for name, holder in weights.misnamed.items():
        if holder is not None:
            yield Finding("name", name, f"initializer {name} holds the value of {holder.names[0]}")
        elif name in weights.altered:
            changed, total = weights.altered[name]
            text = (
                f"initializer {name} is that weight with {changed:,} of {total:,} elements changed"
            )
            yield Finding("value", name, text)
        else:
            text = (
                f"initializer {name} does not hold that weight's value. If the exporter folded "
                "it, loading the model's weights into this file by name will break it"
            )
            yield Finding("name", name, text, "warning")


def _lost_names(weights: WeightMap) -> Iterator[Finding]:
    for entry in weights.entries:
        places = [copy.name for copy in entry.copies]
        has_name = any(name in places or name in weights.misnamed for name in entry.names)
        saved = any(weight.in_state_dict for weight in entry.members)
        if has_name or entry.lifted_as or not entry.is_used or not saved:
            continue
        if places:
            how = "transposed " if entry.copies[0].transposed else ""
            fate = f"it is stored {how}as {listed(places)}"
        elif entry.twin:
            fate = f"it was merged with the equal {entry.twin.names[0]}"
        else:
            fate = "it was folded into other values, or left out"
        yield Finding("name", entry.names[0], f"{entry.names[0]} lost its name: {fate}", "warning")


def _duplicates(entry: Entry) -> Iterator[Finding]:
    account = entry.account()
    stored = [copy.name + (" (transposed)" if copy.transposed else "") for copy in entry.copies]
    places = [*(f"{name} (input)" for name in entry.lifted_as), *stored]
    if len(places) < 2:
        return
    what = (
        f"{listed(entry.names)} are one tied weight"
        if entry.is_tied
        else f"{account.name} is one weight"
    )
    headline = f"{what}, but the file has it {len(places)} times"
    severity: Severity = "error" if entry.is_tied else "warning"
    finding = Finding("tie", account.name, headline, severity, cause="duplicated-weight")
    yield finding.with_rows(copies=listed(places), wasted=in_bytes(account.wasted_bytes))
