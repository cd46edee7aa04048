"""What the compared inputs reached, and whether they prove anything."""

import linecache
import re
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from harness.checks.differences import SearchResult
from harness.checks.observed import Observed
from harness.checks.outcome import subject_of
from harness.core.findings import Finding
from harness.core.schema import Key
from harness.core.wording import listed, short_path
from harness.model.slots import Weight
from harness.reference.generate.sizes import UNBOUNDED
from harness.reference.trace import Trace
from harness.report.coverage import AxisCoverage, Coverage
from harness.verdict.expected import has_content
from harness.verdict.severity import graded
from harness.verdict.tolerance import why_weak

_OWN_CHECK = re.compile(r"\bassert\b|\braise\b|\bwarn(ing(_once)?)?\(")
_LINES_OF_A_CHECK = 2
_FROZEN = "a Python branch on a tensor is frozen in the file, and no input took its other side"
_ADVICE = "give Case(samples=...) an input that takes the other side"


def coverage_of(seen: Observed) -> Coverage:
    explored, weights = seen.explored, [w for w in seen.model.weights if w.tensor.numel()]
    shares = {w: float(np.mean(explored.reached.rows.get(w.name, 0))) for w in weights}
    # A buffer that nothing reads, such as a norm's count of batches, is no part of the function.
    shares = {
        w: s for w, s in shares.items() if w.kind == "parameter" or w.name in explored.reached.rows
    }
    total = sum(weight.tensor.numel() for weight in shares)
    matched = seen.weights.matched if "names" in seen.job.checks and total else None
    branches, axes = _branches(explored), tuple(_axes(seen))
    guards = [
        any(sizes[name] <= size for sizes in explored.sizes)
        and any(sizes[name] >= size for sizes in explored.sizes)
        for name, size in _size_guards(seen)
    ]
    first = seen.runs[0].trial.steps[0]
    # An output that is wrong throughout is not informative either, but it was reached.
    lacking = [
        k for k in _without_content(seen) if not has_content(first[k]) or why_weak(first[k], None)
    ]
    unreached = [
        *(
            f"one side of the branch at {short_path(place)}"
            for place, both in branches.items()
            if not both
        ),
        *(f"the branch at {place}" for place in explored.out_of_reach),
        *(f"the bound {a.name}={a.bound}" for a in axes if a.bound and a.greatest < a.bound),
        *(f"any content of {subject_of(key, seen.reference)}" for key in lacking),
        *_unread(shares, explored.reached, matched or set()),
    ]
    return Coverage(
        weights=sum(w.tensor.numel() * s for w, s in shares.items()) / total if total else None,
        matched=None
        if matched is None
        else sum(w.tensor.numel() for w in shares if w.name in matched) / total,
        branches=len(branches) + len(guards),
        branches_taken=sum(branches.values()) + sum(guards),
        axes=axes,
        unreached=tuple(unreached),
        is_traced=not seen.behaviour.is_a_file,
        contract=seen.reference.contract.terms,
    )


def frozen_branches(seen: Observed) -> Iterator[Finding]:
    """A file without control flow has only the side that the example took."""
    places = [place for place, both in _branches(seen.explored).items() if not both]
    if places and not any(node.op_type in ("If", "Loop") for node in seen.graph.graph):
        for place in places:
            finding = graded(
                Finding("value", "branch", _FROZEN, source=place, cause="frozen-branch")
            )
            yield finding.with_rows(source=short_path(place), next=_ADVICE)


def why_no_evidence(seen: Observed) -> str | None:
    """Beside an output that is always empty or NaN, one that is always zero proves nothing."""
    explored, empty = seen.explored, _without_content(seen)
    first = seen.runs[0].trial.steps[0]
    if any(first[key].is_batch_of_sets for key in empty):  # whatever else it returns
        return "nothing was detected on any input, so no box was compared"
    if not empty or explored.nonzero:
        return None
    reasons = (
        f"{subject_of(key, seen.reference)}: "
        + (
            why_weak(first[key], None) or "PyTorch's own runs disagree on it"
            if first[key].value.size
            else "it is empty"
        )
        for key in empty
    )
    return f"no informative element was compared on any input ({listed(reasons)})"


def _without_content(seen: Observed) -> list[Key]:
    steps = seen.runs[0].steps
    returned = (key for key in seen.runs[0].trial.steps[0] if steps and key in steps[0])
    return [key for key in returned if key not in seen.explored.informative]


def _branches(explored: SearchResult) -> dict[str, bool]:
    """By line, whether both sides were compared. The model's checks of its input are left out."""
    missing = {site for site, _ in explored.reached.missing()}
    refusing = {site.place for site, _ in explored.refused}
    found: dict[str, bool] = {}
    for site in sorted({site for site, _ in explored.reached.sides}, key=str):
        if site.kind in ("branch", "number") and site.place not in refusing:
            code = [linecache.getline(site.file, site.line + n) for n in range(_LINES_OF_A_CHECK)]
            is_branch = site.kind == "branch" or re.search(r"\b(if|elif|while)\b| [<>]=? ", code[0])
            is_check = _OWN_CHECK.search(
                "".join(code) if code[0].rstrip().endswith(":") else code[0]
            )
            if is_branch and not is_check:
                found[site.place] = found.get(site.place, False) or site not in missing
    return found


def _size_guards(seen: Observed) -> Iterator[tuple[str, int]]:
    """Known only to a search. Both sides of a threshold are listed, and count as one branch."""
    for name, sizes in seen.reference.boundaries.items() if seen.explored.compared else ():
        served = [size for size in sizes if seen.reference.contract.allows({name: size})]
        yield from ((name, size) for size in served if size + 1 not in sizes)


def _axes(seen: Observed) -> Iterator[AxisCoverage]:
    for name in dict.fromkeys(axis.symbol for axis in seen.model.axes):
        bound = min(axis.high for axis in seen.model.axes if axis.symbol == name)
        if sizes := [some[name] for some in seen.explored.sizes]:
            yield AxisCoverage(name, min(sizes), max(sizes), bound if bound < UNBOUNDED else None)


def _unread(
    shares: Mapping[Weight, float], reached: Trace, matched: Collection[str]
) -> Iterator[str]:
    """A weight that the file holds by value is not in doubt."""
    for weight in sorted(shares, key=lambda weight: (shares[weight] - 1) * weight.tensor.numel()):
        if shares[weight] < 1 and weight.name not in matched:
            rows = reached.rows.get(weight.name)
            some = "" if rows is None or not rows.any() else f"{(~rows).sum():,} rows of "
            yield f"{some}{weight.name}"
