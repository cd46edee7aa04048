"""The `names` and `ties` checks: the file's initializers against the model's weights."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from harness.artifact.file import Record
from harness.artifact.weights.account import WeightMap
from harness.artifact.weights.entries import Entry
from harness.artifact.weights.folds import folded_norms
from harness.artifact.weights.nearly import Alteration
from harness.checks.observed import Observed
from harness.checks.outcome import Outcome
from harness.core.findings import Finding
from harness.core.wording import in_bytes, listed
from harness.verdict.severity import graded
from harness.verdict.tolerance import Tolerances

_REPAIR = "to load weights into it by name, run `onnx-parity repair` first"
_NO_WEIGHTS = "the model has no weights"


def check_names(seen: Observed, tolerances: Tolerances) -> Outcome:
    """A stored weight must be whole. A weight's name must not hold another, and should hold it."""
    seen = seen.sharpest
    if not (weights := seen.weights).entries:
        return Outcome(skipped=_NO_WEIGHTS)
    altered = seen.altered if weights.alterations else []
    findings = list(map(_altered, altered))
    if seen.behaviour.is_a_file or seen.view.is_derived:
        return Outcome(findings, notes=["the weights were matched by value alone"])
    misnamed = _misnamed(weights, {alteration.stored_as for alteration in altered})
    renamed = [*misnamed, *_lost_names(weights)]
    is_comparable = bool(renamed) and not seen.model.is_fake
    folds = folded_norms(seen.model.module, seen.graph, weights) if is_comparable else []
    expected = set().union(*folds)
    findings += [f for f in renamed if f.severity == "error" or f.subject not in expected]
    note = f"batch norms that were folded: {len(folds)}, so only outputs can check those layers"
    return Outcome(findings, notes=[note] * bool(folds))


def with_one_lost_name(findings: Sequence[Finding]) -> list[Finding]:
    """As warnings they are one matter, with one remedy."""
    lost = [f for f in findings if f.softened_by == "lost-name" and not f.known]
    if len(names := tuple(finding.subject for finding in lost)) > 1:
        text = f"{len(names)} weights are not stored under their names: {listed(names, 3)}"
        one: Finding | None = replace(lost[0], subject="weights", names=names).reworded(text)
    else:
        one = next(iter(lost), None)
    return [
        *(f for f in findings if f not in lost),
        *([one.with_rows(next=_REPAIR)] if one else ()),
    ]


def check_ties(seen: Observed, tolerances: Tolerances) -> Outcome:
    """Each weight must be stored once, however many names or readers it has."""
    if seen.behaviour.is_a_file:
        return Outcome(skipped="the reference is a file, which has no ties")
    if seen.sharpest.view.is_derived:
        return Outcome(skipped="the copies of a rounded weight cannot be told from one another")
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
            yield Finding("tie", name, text, cause="false-tie")


def _altered(alteration: Alteration) -> Finding:
    weight, name = alteration.weight, alteration.stored_as
    is_named = name in weight.names
    what = f"initializer {name} is {'that weight' if is_named else weight.name}"
    text = f"{what} with {alteration.changed:,} of {weight.tensor.numel():,} elements changed"
    factors = listed(dict.fromkeys(f"{factor:.3g}" for factor in alteration.factors))
    finding = Finding("value", name if is_named else weight.name, text, cause="altered-weight")
    return finding.with_rows(rows=alteration.where, factor=factors)


def _misnamed(weights: WeightMap, altered: Collection[str]) -> Iterator[Finding]:
    for name, holder in weights.misnamed.items():
        if holder is not None:
            yield Finding(
                "name",
                name,
                f"initializer {name} holds the value of {holder.names[0]}",
                cause="wrong-name",
            )
        elif name not in altered:
            text = (
                f"initializer {name} does not hold that weight's value. If the exporter folded "
                "it, loading the model's weights into this file by name will break it"
            )
            yield graded(Finding("name", name, text, cause="lost-name"))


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
        yield graded(
            Finding(
                "name", entry.names[0], f"{entry.names[0]} lost its name: {fate}", cause="lost-name"
            )
        )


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
    finding = Finding("tie", account.name, headline, cause="duplicated-weight")
    finding = graded(finding, None if entry.is_tied else "not tied")
    yield finding.with_rows(copies=listed(places), wasted=in_bytes(account.wasted_bytes))
