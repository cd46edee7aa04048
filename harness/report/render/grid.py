"""Results arranged by case and by way of exporting and running it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness.report.results import Report, Result, lacks_evidence

_IN_WORDS = {
    **dict.fromkeys(("run-error", "crash", "timeout"), "cannot run"),
    "load-error": "cannot load",
    "export-error": "no file",
    "provider": "not there",
}


class Column(NamedTuple):
    version: str
    exporter: str
    mode: str
    provider: str


@dataclass(frozen=True)
class Cell:
    """The checks that run no file count for every provider."""

    results: Sequence[Result]

    @property
    def status(self) -> str:
        """A file that was to be run, and was not, has not passed."""
        statuses = {result.status for result in self.results}
        runs = [result for result in self.results if result.provider] or self.results
        has_run = any(result.status != "skipped" for result in runs)
        has_run &= not any(map(lacks_evidence, runs))
        gravest = (status for status in ("failed", "known") if status in statuses)
        return next(gravest, "passed" if has_run else "skipped")

    @property
    def verdict(self) -> str:
        """In a word or two, with the operator to blame."""
        errors = (f for r in self.results for f in r.findings if f.severity == "error")
        if (first := min(errors, key=lambda f: bool(f.known), default=None)) is None:
            return "right" if self.status == "passed" else "not run"
        operator = dict(first.rows).get("node", "").partition(" ")[0] if first.node else None
        blamed = "its precision" if first.cause == "lower-precision" else operator
        words = _IN_WORDS.get(first.code, "wrong") + f": {blamed}" * bool(blamed)
        return words + " (known)" * bool(first.known)

    @property
    def margin(self) -> float | None:
        return max((r.margin for r in self.results if r.margin is not None), default=None)


Rows = Mapping[str, Mapping[Column, Cell]]
_NO_PROVIDER = "not run"


def arrange(reports: Mapping[str, Report]) -> Rows:
    """A row for each case, and another for each `lift` and opset that it was checked with."""
    rows: dict[str, dict[Column, Cell]] = {}
    for version, report in reports.items():
        files: dict[tuple[str, str, str], list[Result]] = {}
        for result in report.results:
            files.setdefault((_row(result), result.exporter, result.mode), []).append(result)
        for (row, exporter, mode), results in files.items():
            for provider in dict.fromkeys(filter(None, map(_provider, results))) or [_NO_PROVIDER]:
                own = [result for result in results if _provider(result) in (None, provider)]
                rows.setdefault(row, {})[Column(version, exporter, mode, provider)] = Cell(own)
    return rows


def columns_of(rows: Rows) -> list[Column]:
    seen = dict.fromkeys(column for row in rows.values() for column in row)
    versions = list(dict.fromkeys(column.version for column in seen))
    return sorted(
        seen, key=lambda c: (versions.index(c.version), c.exporter, c.mode != "real", c.provider)
    )


def idle_columns(rows: Rows) -> set[Column]:
    """Those of an exporter or a provider that is not there. No failure shows in them alone."""
    cells = [item for row in rows.values() for item in row.items()]
    active = {
        column
        for column, cell in cells
        for result in cell.results
        if result.status != "skipped" and (result.provider or column.provider == _NO_PROVIDER)
    }
    shown = {column[:3] for column in active}
    active |= {c for c, cell in cells if cell.status != "skipped" and c[:3] not in shown}
    return {column for column, _ in cells} - active if active else set()


def _row(result: Result) -> str:
    parts = (result.lift and f"lift={result.lift}", result.opset and f"opset {result.opset}")
    return ", ".join([result.case, *(part for part in parts if part)])


def _provider(result: Result) -> str | None:
    options = f":{result.provider_options}" if result.provider_options else ""
    return result.provider and f"{result.provider}{options}"


def by_version(reports: Mapping[Path, Report]) -> dict[str, Report]:
    """Reports in the order of their torch versions, under headings that tell them apart."""

    def version(path: Path) -> str:
        return str(reports[path].environment.get("torch") or "?").partition("+")[0]

    versions, stems = Counter(map(version, reports)), Counter(path.stem for path in reports)

    def heading(path: Path) -> str:
        which = path.stem if stems[path.stem] == 1 else str(path)
        ran = {r.provider for r in reports[path].results if r.provider and r.status != "skipped"}
        if versions[version(path)] > 1:
            return f"torch {version(path)} ({which})"
        return f"torch {version(path)}" + (f" ({', '.join(sorted(ran))})" if ran - {"cpu"} else "")

    order = sorted(reports, key=lambda path: [int(n) for n in re.findall(r"\d+", version(path))])
    return {heading(path): reports[path] for path in order}
