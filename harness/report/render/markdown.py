"""The morning page: what changed, and each case on each version."""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import get_args

from harness.core.wording import listed
from harness.report.changes import Change, Changes
from harness.report.results import Report, Result, Status, lacks_evidence

_MAX_ROWS = 60
_MAX_NAMES = 6
_MAX_DETAIL = 240
_MARKUP = re.compile(r"([\\`*\[\]<>|~&$]|(?<!\w)_|_(?!\w))")


def changes(found: Changes) -> Iterator[str]:
    sections: list[tuple[str, list[Change], Callable[[Change], str]]] = [
        ("New failures", found.new_failures, _fault),
        ("Stopped running", found.stopped, _why_stopped),
        ("Fixed", found.fixed, _fault),
        ("Error grew, within tolerance", found.grown, _growth),
        ("More nodes fell back to the CPU", found.fell_back, _fallback),
        ("Started running", found.started, _first_status),
    ]
    counts = ", ".join(
        f"{title[0].lower()}{title[1:]}: {len(rows)}" for title, rows, _ in sections if rows
    )
    verdict = "Regression" if found.has_regression else "No regression"
    yield f"**{verdict}.** " + (f"Checks by change: {counts}." if counts else "No result changed.")
    if found.versions:
        rows = ([name, old or "-", new or "-"] for name, (old, new) in found.versions.items())
        yield from ("", "### Versions", "", *table(["", "old", "new"], _escaped(rows)))
    for title, group, detail in sections:
        if group:
            yield from ("", f"### {title}", "", *_change_table(group, detail))


def totals(reports: Mapping[str, Report]) -> Iterator[str]:
    statuses = get_args(Status)
    rows = (
        [heading, report.environment.get("onnxruntime") or "?"]
        + [sum(result.status == status for result in report.results) for status in statuses]
        for heading, report in reports.items()
    )
    return table(["report", "onnxruntime", *statuses], _escaped(rows))


def cases(reports: Mapping[str, Report]) -> Iterator[str]:
    """A row for each case and exporter, so that one exporter cannot hide another."""
    cells: dict[tuple[str, str], dict[str, list[Result]]] = {}
    for heading, report in reports.items():
        for result in report.results:
            row = cells.setdefault((result.case, result.exporter), {})
            row.setdefault(heading, []).append(result)
    rows = (
        [escape(case), escape(exporter), *(_cell(row.get(heading, [])) for heading in reports)]
        for (case, exporter), row in sorted(cells.items())
    )
    return table(["case", "exporter", *map(escape, reports)], rows)


def _cell(results: Sequence[Result]) -> str:
    for status, form in (("failed", "**failed: {}**"), ("known", "known: {}")):
        if found := [result for result in results if result.status == status]:
            errors = [f for result in found for f in result.findings if f.severity == "error"]
            codes = {f.code for f in errors if status == "known" or not f.known}
            lifts = {f"lift={result.lift}" for result in found if result.lift}
            only = f" ({', '.join(sorted(lifts))})" if all(result.lift for result in found) else ""
            return form.format((", ".join(sorted(codes)) or "did not run") + only)
    ran = {result.check for result in results if result.status == "passed"}
    if any(map(lacks_evidence, results)):
        return "no evidence"
    # A file that was never run has not passed, whatever else is right about it.
    if ran and not ran & {"outputs", "state"}:
        return "not run"
    return "passed" if ran else "skipped" if results else "-"


def _change_table(group: Sequence[Change], detail: Callable[[Change], str]) -> Iterator[str]:
    """One cause often hits many cases and modes, so those share a row."""
    merged: dict[tuple[str, str], list[Result]] = {}
    for change in group:
        result = change.new or change.old
        assert result is not None
        exporters = " -> ".join(dict.fromkeys(r.exporter for r in (change.old, change.new) if r))
        merged.setdefault((exporters, detail(change)), []).append(result)

    def variants(results: list[Result]) -> list[str]:
        parts = ((r.provider, r.provider_options, r.lift and f"lift={r.lift}") for r in results)
        return sorted({part for some in parts for part in some if part})

    rows = [
        [
            listed(dict.fromkeys(result.case for result in results), _MAX_NAMES),
            ", ".join([exporters, *variants(results)]),
            ", ".join(sorted({result.mode for result in results}, reverse=True)),
            ", ".join(sorted({result.check for result in results})),
            text,
        ]
        for (exporters, text), results in merged.items()
    ]
    yield from table(["cases", "with", "modes", "checks", "detail"], _escaped(rows[:_MAX_ROWS]))
    if len(rows) > _MAX_ROWS:
        yield from ("", f"And {len(rows) - _MAX_ROWS} more rows.")


def _fault(change: Change) -> str:
    if not change.findings:
        return next(
            (r.reason for r in (change.new, change.old) if r and r.reason), "no reason given"
        )
    first = change.findings[0]
    headline = textwrap.shorten(first.headline, _MAX_DETAIL, placeholder=" ...")
    headline += " (the provider's bug)" if first.stage == "runtime" else ""
    headline += f" (at {first.stage})" if first.stage not in (None, "runtime") else ""
    more = f" (and {len(change.findings) - 1} more)" if len(change.findings) > 1 else ""
    return f"{'known ' if first.known else ''}{first.code}: {headline}{more}"


def _why_stopped(change: Change) -> str:
    return f"skipped: {change.new.reason}" if change.new else "not in the new report"


def _first_status(change: Change) -> str:
    return change.new.status if change.new else ""


def _growth(change: Change) -> str:
    old, new = (result.margin if result else 0 for result in (change.old, change.new))
    return f"from {old:.0%} to {new:.0%} of the tolerance"


def _fallback(change: Change) -> str:
    old, new = (result.provider_share if result else 0 for result in (change.old, change.new))
    return f"the provider's share went from {old:.0%} to {new:.0%}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    for cells in (header, ["---"] * len(header), *rows):
        yield f"| {' | '.join(cells)} |"


def _escaped(rows: Iterable[Sequence[object]]) -> Iterator[list[str]]:
    return ([escape(cell) for cell in row] for row in rows)


def escape(text: object) -> str:
    """Names and messages come from users' models, and must stay text."""
    return _MARKUP.sub(r"\\\1", " ".join(str(text).split())).replace(r" -\> ", " -> ")


def _fence(text: str, least: int) -> str:
    """Longer than any run of backticks in the text, which therefore cannot end it."""
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def block(text: str, language: str = "text") -> str:
    return f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"


def span(text: str) -> str:
    text = " ".join(text.split())
    padded = f" {text} " if "`" in text else text
    return f"{_fence(text, 1)}{padded}{_fence(text, 1)}"
