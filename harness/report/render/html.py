"""Reports as one HTML file that needs no network."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import resources
from itertools import groupby
from pathlib import Path

from harness.core.findings import Finding
from harness.core.runtimes import ONNXRUNTIME
from harness.core.staging import staged
from harness.report.render import figures
from harness.report.render.grid import (
    Cell,
    Column,
    Rows,
    arrange,
    by_version,
    columns_of,
    idle_columns,
)
from harness.report.render.markup import Markup, table, tag
from harness.report.results import Report, Result, covered, lacks_evidence, not_judged

_GRAVITY = {"failed": 0, "known": 1, "passed": 2, "skipped": 3}
_OPEN_NOTES = 8
_Anchors = Mapping[tuple[str, Result], str]


def save_html(reports: Mapping[Path, Report], path: Path) -> None:
    with staged(path) as draft:
        draft.write_text(page(by_version(reports)), "utf-8", errors="replace")


def page(reports: Mapping[str, Report]) -> str:
    style, script = (
        resources.files(__package__).joinpath(name).read_text("utf-8")
        for name in ("report.css", "report.js")
    )
    allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    policy += f"script-src 'sha256-{allowed}'"
    notable = [
        (version, result)
        for version, report in reports.items()
        for result in report.results
        if result.findings or result.status in ("failed", "known")
    ]
    notable.sort(key=lambda item: _GRAVITY[item[1].status])
    anchors = {item: f"result-{number}" for number, item in enumerate(notable)}
    verdict, headline = _verdict(reports)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"onnx-parity: {headline}"),
        tag("style", Markup(style)),
    )
    body = tag(
        "body",
        tag("header", tag("h1", headline), _counts(reports), id="verdict", class_=verdict),
        _grid(arrange(reports), anchors),
        _findings(reports, anchors),
        _similarity(reports),
        _latency(reports),
        _text_scores(reports),
        _boxes(reports),
        _coverage(reports),
        _notes(reports),
        _skipped(reports),
        tag("h2", "Versions"),
        _versions(reports),
        tag("script", Markup(script)),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _verdict(reports: Mapping[str, Report]) -> tuple[str, str]:
    results = [result for report in reports.values() for result in report.results]
    cases, failed = ({r.case for r in results if r.status in s} for s in (_GRAVITY, ["failed"]))
    noun = "case" if len(cases) == 1 else "cases"
    if failed:
        return "failed", f"Failed: errors in {len(failed)} of {len(cases)} {noun}"
    if unproven := {result.case for result in results if lacks_evidence(result)}:
        return (
            "skipped",
            f"Not passed: nothing was compared in {len(unproven)} of {len(cases)} {noun}",
        )
    if any(all(r.status == "skipped" for r in report.results) for report in reports.values()):
        return "skipped", "Not passed: no check ran" + " in one report" * (len(reports) > 1)
    if files := sum(len(not_judged(report.results)) for report in reports.values()):
        return "skipped", f"No new error, and not all passed: {files} of the files did not run"
    ran = {result.case for result in results if result.status != "skipped"}
    rest = f"; {len(cases - ran)} skipped" if cases - ran else ""
    new = "new " * any(result.status == "known" for result in results)
    return "passed", f"Passed: no {new}error in {len(ran)} of {len(cases)} {noun}{rest}"


def _counts(reports: Mapping[str, Report]) -> Markup:
    results = [r for report in reports.values() for r in report.results if r.is_asked]
    counts = Counter[str](result.status for result in results)
    text = "Checks: " + ", ".join(f"{counts[status]:,} {status}" for status in _GRAVITY) + "."
    if examples := sum(result.examples or 0 for result in results):
        text += f" Generated inputs: {examples:,}."
    if excused := sum(result.excused or 0 for result in results):
        text += f" Elements that agree only within PyTorch's own rounding error: {excused:,}."
    return tag("p", text)


def _grid(rows: Rows, anchors: _Anchors) -> Iterator[Markup]:
    columns, idle = columns_of(rows), idle_columns(rows)
    has_versions = len({column.version for column in columns}) > 1

    def marks(column: Column) -> dict[str, object]:
        return {f"data_{name}": value for name, value in column._asdict().items()} | {
            "data_idle": "" if column in idle else None
        }

    def choice(name: str, values: Sequence[str]) -> Markup:
        options = (tag("option", value, value=value) for value in dict.fromkeys(values))
        return tag("label", name, tag("select", tag("option", "all", value=""), options, id=name))

    yield tag(
        "form",
        tag("label", "case", tag("input", id="case", type="search", placeholder="name")),
        choice("status", list(_GRAVITY)),
        (choice(name, [getattr(c, name) for c in columns]) for name in Column._fields),
        tag(
            "label",
            tag("input", id="idle", type="checkbox"),
            f"columns where nothing ran ({len(idle)})",
            hidden=None if idle else "",
        ),
        id="filters",
        hidden="" if len(rows) == 1 == len(columns) - len(idle) else None,
    )
    header = (
        tag("th", (tag("div", part) for part in column[not has_versions :]), **marks(column))
        for column in columns
    )
    order = sorted(rows, key=lambda row: (min(_GRAVITY[c.status] for c in rows[row].values()), row))
    body = (
        tag(
            "tr",
            tag("th", name, scope="row"),
            (_cell(rows[name].get(c), c.version, anchors, marks(c)) for c in columns),
            data_case=name,
        )
        for name in order
    )
    grid = tag(
        "table", tag("thead", tag("tr", tag("th", "case"), header)), tag("tbody", body), id="grid"
    )
    yield tag("div", grid, class_="scroll")
    yield tag(
        "p",
        "A passing cell shows its margin: the largest share of its tolerance that an element used.",
        class_="hint",
    )


def _cell(cell: Cell | None, version: str, anchors: _Anchors, marks: dict[str, object]) -> Markup:
    if cell is None:
        return tag("td", **marks)
    results = sorted(cell.results, key=lambda result: _GRAVITY[result.status])
    errors = [f for r in results for f in r.findings if f.severity == "error"]
    codes = dict.fromkeys(str(f.code) for f in errors if cell.status == "known" or not f.known)
    is_elsewhere = any(result.runtime not in (None, ONNXRUNTIME) for result in results)
    codes = {cell.verdict: None} if codes and is_elsewhere else codes
    detail = ", ".join(codes) or ("" if cell.margin is None else f"{cell.margin:.1%}")
    text = [cell.status, tag("small", detail) if cell.status != "skipped" else None]
    anchor = next((anchors[version, r] for r in results if (version, r) in anchors), None)
    hint = "\n".join(
        f"{r.check}: {r.status}{f' ({r.reason})' if r.reason else ''}" for r in results
    )
    content = tag("a", text, href=f"#{anchor}") if anchor else text
    return tag("td", content, class_=cell.status, title=hint, data_status=cell.status, **marks)


def _findings(reports: Mapping[str, Report], anchors: _Anchors) -> Iterator[Markup]:
    accounts = {
        (version, r.case, r.exporter, r.mode, r.lift, r.opset): r
        for version, report in reports.items()
        for r in report.results
        if r.weights
    }
    titles = {"failed": "Failures", "known": "Expected failures"}
    for title, group in groupby(anchors, lambda item: titles.get(item[1].status, "Warnings")):
        yield tag("h2", title)
        for version, r in group:
            account = accounts.get((version, r.case, r.exporter, r.mode, r.lift, r.opset))
            codes = ", ".join(dict.fromkeys(finding.code for finding in r.findings))
            stages = dict.fromkeys(finding.stage for finding in r.findings if finding.stage)
            summary = tag(
                "summary",
                tag("b", r.label),
                f" {version}," if len(reports) > 1 else "",
                f" {r.check}: {codes or r.status}",
                (tag("span", stage, class_="stage") for stage in stages),
            )
            yield tag(
                "details",
                summary,
                tag("p", r.reason, class_="hint") if r.reason else None,
                map(_finding, r.findings),
                _weights(account) if account and (r.status != "passed" or r is account) else None,
                id=anchors[version, r],
                class_=f"result {r.status}",
                open="" if r.status == "failed" else None,
                data_case=r.case,
                data_status=r.status,
                data_version=version,
                data_exporter=r.exporter,
                data_mode=r.mode,
                data_provider=None if r.provider_options else r.provider,
            )


def _finding(finding: Finding) -> Iterator[Markup]:
    kind = "known" if finding.known and finding.severity == "error" else finding.severity
    yield tag("pre", f"{kind}: {finding.code}: {finding.message}")
    if found := finding.diagnosis:
        pictures = (
            map(figures.picture, found.pictures),
            figures.error_map(found),
            figures.trail(found.trail, [finding.node, *found.span][-1]),
        )
        yield tag("div", pictures, figures.layers(found.layers), class_="figures")


def _weights(result: Result) -> Markup:
    accounts = sorted(
        result.weights, key=lambda w: (not w.wasted_bytes, not w.aliases, w.fate == "kept")
    )
    fates = Counter(weight.fate for weight in accounts)
    ties, wasted = sum(bool(w.aliases) for w in accounts), sum(w.wasted_bytes for w in accounts)
    text = ", ".join(f"{count} {fate}" for fate, count in fates.most_common())
    rows = (
        (
            w.name,
            ", ".join(w.aliases),
            w.fate,
            ", ".join(w.stored_as),
            f"{w.stored_copies} of {w.expected_copies}",
            f"{w.bytes:,}",
            f"{w.wasted_bytes:,}",
        )
        for w in accounts
    )
    header = "weight", "tied with", "fate", "stored as", "copies", "bytes", "wasted"
    return tag(
        "details",
        tag("summary", f"Weights: {text}. Ties: {ties}. Wasted: {wasted:,} bytes."),
        tag("div", table(header, rows), class_="scroll"),
        class_="weights",
        open="" if result.status == "failed" else None,
    )


def _similarity(reports: Mapping[str, Report]) -> Iterator[Markup]:
    results = (result for report in reports.values() for result in report.results)
    rows = [
        (result.label, found.output, str(found))
        for result in results
        if result.check == "outputs"
        for found in result.similarity
    ]
    if rows:
        yield tag("h2", "What the rounding costs")
        yield tag("div", table(("file", "output", "in its worst row"), rows), class_="scroll")


def _latency(reports: Mapping[str, Report]) -> Iterator[Markup]:
    results = (result for report in reports.values() for result in report.results)
    if timed := [(result.label, result.latency) for result in results if result.latency]:
        yield tag("h2", "Latency")
        yield tag("div", figures.error_against_time(timed), class_="figures")
        rows = ((n, label, str(latency)) for n, (label, latency) in enumerate(timed, 1))
        yield tag("div", table(("", "file", "one run on the example"), rows), class_="scroll")


def _text_scores(reports: Mapping[str, Report]) -> Iterator[Markup]:
    results = (result for report in reports.values() for result in report.results)
    for number, result in enumerate(result for result in results if result.text_scores):
        assert result.text_scores is not None
        yield from [tag("h2", "On the text")] * (not number)
        yield tag("p", tag("b", result.label), f": {result.text_scores}")
        yield tag("div", figures.divergence(result.text_scores), class_="figures")


def _boxes(reports: Mapping[str, Report]) -> Iterator[Markup]:
    results = (result for report in reports.values() for result in report.results)
    for number, result in enumerate(result for result in results if result.detections):
        yield from [tag("h2", "Boxes")] * (not number)
        yield tag("p", tag("b", result.label))
        yield tag("div", map(figures.boxes, result.detections), class_="figures")


def _coverage(reports: Mapping[str, Report]) -> Iterator[Markup]:
    rows = [
        (
            f"{label}, {version}" if len(reports) > 1 else label,
            str(replace(c, unreached=())),
            "; ".join(c.unreached),
        )
        for version, report in reports.items()
        for label, c in covered(report.results).items()
    ]
    if rows:
        yield tag("h2", "Coverage")
        yield tag("div", table(("file", "reached", "not reached"), rows), class_="scroll")


def _notes(reports: Mapping[str, Report]) -> Iterator[Markup]:
    results = (result for report in reports.values() for result in report.results)
    if rows := [(r.label, r.check, r.reason) for r in results if r.status == "passed" and r.reason]:
        notes = table(("file", "check", "note"), rows)
        shown = "" if len(rows) <= _OPEN_NOTES else None
        yield tag("h2", "Notes")
        yield tag("details", tag("summary", f"{len(rows):,} on passed checks"), notes, open=shown)


def _skipped(reports: Mapping[str, Report]) -> Iterator[Markup]:
    results = (result for report in reports.values() for result in report.results)
    if reasons := Counter(str(r.reason) for r in results if r.status == "skipped"):
        yield tag("h2", "Skipped")
        yield table(("checks", "reason"), ((n, reason) for reason, n in reasons.most_common()))


def _versions(reports: Mapping[str, Report]) -> Markup:
    names = dict.fromkeys(name for report in reports.values() for name in report.environment)
    rows = ([name, *(str(r.environment.get(name, "")) for r in reports.values())] for name in names)
    return table(["", *reports], rows)
