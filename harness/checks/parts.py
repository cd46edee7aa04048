"""The `ties` check across the files of a model in parts."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

from harness.checks.outcome import Outcome
from harness.core.arrays import digest
from harness.core.findings import Finding
from harness.core.wording import in_bytes, listed
from harness.model.loading import Model, is_factory
from harness.model.slots import view_id
from harness.model.tensors import view_as_array
from harness.report.results import WeightAccount
from harness.verdict.severity import graded

Identities = Mapping[str, Hashable]


def identities(model: Model) -> Identities:
    """By weight name, something that is equal wherever another part has the same weight.

    Each factory builds its own tensors, so only the value can tell. A tensor of one repeated value
    equals many, and also needs the same memory or the same ending of its name.
    """
    found = {}
    for weight in model.weights:
        array = view_as_array(weight.tensor)
        is_uniform = not array.size or not (array != array.flat[0]).any()
        place = tuple(weight.name.split(".")[-3:]) if is_factory(model.case.model) else None
        detail = (place or view_id(weight.tensor)) if is_uniform else None
        found[weight.name] = digest(array), array.shape, detail
    return found


def check_repeats(parts: Mapping[str, tuple[Identities, Iterable[WeightAccount]]]) -> Outcome:
    """Separate files cannot share a tensor, so a repeat is counted and is no error."""
    groups: dict[Hashable, dict[str, WeightAccount]] = defaultdict(dict)
    for part, (identity, accounts) in parts.items():
        for account in accounts:
            if account.stored_copies or account.fate == "folded":
                groups[identity[account.name]].setdefault(part, account)
    repeated = sorted(
        (_across(group) for group in groups.values() if len(group) > 1),
        key=lambda account: -account.wasted_bytes,
    )
    if not repeated:
        return Outcome(notes=["no weight is in more than one part"])
    headline = f"{len(repeated)} of the weights are in more than one part"
    wasted = in_bytes(sum(account.wasted_bytes for account in repeated))
    largest = listed(account.name for account in repeated)
    return Outcome(
        [
            graded(Finding("tie", "parts", headline, cause="repeated-across-parts")).with_rows(
                largest=largest, wasted=wasted
            )
        ],
        notes=[f"{headline}, which takes {wasted}"],
        weights=tuple(repeated),
    )


def _across(group: Mapping[str, WeightAccount]) -> WeightAccount:
    first = next(iter(group.values()))
    names = [f"{part}:{account.name}" for part, account in group.items()]
    return replace(
        first,
        name=names[0],
        aliases=tuple(names[1:]),
        fate="duplicated",
        stored_as=tuple(f"{part}:{name}" for part, a in group.items() for name in a.stored_as),
        expected_copies=1,
        stored_copies=len(group),
        wasted_bytes=first.bytes * (len(group) - 1),
    )
