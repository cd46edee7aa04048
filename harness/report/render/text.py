"""The summary that ends a run."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from harness.core.findings import DOES_NOT_APPLY, CheckName
from harness.core.wording import listed
from harness.report.known import KnownFault, misspelt, stale_faults
from harness.report.render.grid import Column, arrange, columns_of
from harness.report.results import (
    Report,
    Result,
    Status,
    coverage_lines,
    each_fault_once,
    latency_lines,
    score_lines,
    warning_lines,
)

_SHOWN_NAMES = 3


def summary(
    results: Sequence[Result], faults: Sequence[KnownFault] = (), is_brief: bool = False
) -> Iterator[str]:
    """Counts by check, then what failed, what is known and what was skipped, and why. If it
    `is_brief`, one case gets no counts, since its verdict has just been printed."""
    absent = {result.provider: result.reason for result in results if not result.is_asked}
    results = [result for result in results if result.is_asked]
    is_brief = is_brief and len({result.case for result in results}) == 1
    if not is_brief:
        yield from _counts(results)
        failed = ((_first_error(r), r) for r in results if r.status == "failed")
        yield from _section("failed", failed)
    yield from _section("known", ((str(r.reason), r) for r in results if r.status == "known"))
    skipped = ((str(r.reason), r) for r in results if r.status == "skipped")
    told = (row for row in skipped if not (is_brief and row[0] in DOES_NOT_APPLY))
    yield from _section("skipped", told, False)
    notes = [(r.reason, r) for r in results if r.status == "passed" and r.reason]
    if is_brief:
        parts = dict.fromkeys(part for note, _ in notes for part in note.split("; "))
        yield from (f"note: {part}" for part in parts)
    else:
        yield from _section("notes", notes)
    yield from (f"not run on {provider}: {reason}" for provider, reason in absent.items())
    yield from _by_runtime(results)
    yield from _provider_shares(results)
    yield from _generated(results)
    yield from score_lines(results)
    yield from latency_lines(results)
    yield from coverage_lines(results)
    yield from warning_lines(results)
    yield from misspelt(faults, results)
    for fault in stale_faults(faults, results):
        yield f"stale expected failure: {fault.origin} ({fault.case}, {fault.code}) no longer fires"


def _counts(results: Sequence[Result]) -> Iterator[str]:
    counts = Counter((result.check, result.status) for result in results)
    statuses = get_args(Status)
    yield _row("check", statuses)
    for check in get_args(CheckName):
        if any(counts[check, status] for status in statuses):
            yield _row(check, [counts[check, status] for status in statuses])
    yield _row("total", [sum(r.status == status for r in results) for status in statuses])


def tally(results: Sequence[Result]) -> str:
    """The margin is the largest share of its tolerance that any element used."""
    counts = Counter(result.status for result in results if result.is_asked)
    margins = [result.margin for result in results if result.margin is not None]
    text = ", ".join(f"{count} {status}" for status, count in counts.items())
    return f"{text}; margin {max(margins):.2g}" if margins else text


def warnings_of(results: Sequence[Result]) -> Iterator[str]:
    for result in each_fault_once(results):
        for finding in result.findings:
            if finding.severity == "warning":
                yield f"{result.label}: warning: {finding.code}: {finding.message}"


def _generated(results: Sequence[Result]) -> Iterator[str]:
    compared, discarded, excused = (
        sum(getattr(result, name) or 0 for result in results)
        for name in ("examples", "discarded", "excused")
    )
    if compared or discarded:
        yield f"generated inputs: {compared:,} compared, {discarded:,} discarded"
    if excused:
        yield f"elements that agree only within the rounding error of PyTorch itself: {excused:,}"


def _by_runtime(results: Sequence[Result]) -> Iterator[str]:
    """Of many cases, only those that are not right everywhere."""
    if len({result.runtime for result in results} - {None}) < 2:
        return
    rows = arrange({"": Report(tuple(results))})
    files = {(name, *column[1:3]): row for name, row in rows.items() for column in row}
    places = [*dict.fromkeys(column.provider for column in columns_of(rows))]
    lines = []
    for (name, *how), row in files.items():
        cells = [row.get(Column("", how[0], how[1], place)) for place in places]
        label = name + f" [{', '.join(how)}]" * (len(files) > len(rows))
        lines.append([label, *(cell.verdict if cell else "" for cell in cells)])
    shown = [line for line in lines if len(lines) <= _SHOWN_NAMES or {*line[1:]} != {"right"}]
    widths = [max(map(len, column)) for column in zip(["", *places], *shown, strict=True)]
    for line in (["", *places], *shown):
        yield "  ".join(map(str.ljust, line, widths)).rstrip()
    yield from [f"right on all: {len(lines) - len(shown)} more"] * (len(shown) < len(lines))


def _provider_shares(results: Sequence[Result]) -> Iterator[str]:
    shares: dict[str | None, list[float]] = {}
    for result in results:
        if result.provider != "cpu" and result.provider_share is not None:
            shares.setdefault(result.provider, []).append(result.provider_share)
    for provider, seen in shares.items():
        mean = sum(seen) / len(seen)
        yield f"nodes that ran on {provider}: {mean:.0%} on average, {min(seen):.0%} at least"


def _row(label: str, cells: Iterable[object]) -> str:
    return f"{label:<10}" + "".join(f"{cell!s:>9}" for cell in cells)


def _first_error(result: Result) -> str:
    if not result.findings:
        return str(result.reason)
    return f"{result.check}: {result.findings[0].code}"


def _section(
    heading: str, rows: Iterable[tuple[str, Result]], with_cases: bool = True
) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for reason, result in rows:
        groups.setdefault(reason, []).append(result.case)
    if groups:
        yield f"{heading}:"
    for reason, cases in sorted(groups.items(), key=lambda group: -len(group[1])):
        where = f" [{listed(dict.fromkeys(cases), _SHOWN_NAMES)}]" if with_cases else ""
        yield f"{len(cases):>6}  {reason}{where}"
