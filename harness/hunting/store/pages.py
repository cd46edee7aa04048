"""The catalogue's page, and what changed between two hunts."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from harness.hunting.store.entry import FAULTS, NO_REPORT, REPORT, SCRIPT, CatalogueEntry
from harness.hunting.store.likeness import likenesses
from harness.hunting.store.log import HuntLog
from harness.report.render.markdown import escape, table

_LEGEND = (
    "- **Operator or rule** leads to the report, with the versions of every library.",
    "- **Stage** is where it goes wrong: in PyTorch's `capture` of the model, its `translate` step "
    "to ONNX, the exporter's `optimize` step or a pass, a `runtime` kernel, or onnxruntime's "
    "optimiser (`runtime-opt`).",
    "- **Script** lists the operators that show the fault. It has shown it in a fresh process, and "
    "has the dtypes and arguments to avoid.",
    '- **torch** has the versions that show it. "not 2.9" means that the script passes there, and '
    '"2.9 cannot tell" that it fails for another reason.',
    '- **Upstream** has a report that looks related. "listed" means that onnxscript\'s own tests '
    "expect that operator to fail on some input.",
    "- **Remedy** has the steps by which `onnx-parity fix` reached a verified file.",
)


def tally(entries: Sequence[CatalogueEntry]) -> str:
    symptoms = Counter(entry.cause.symptom for entry in entries)
    several = sum(len(entry.operators) > 1 for entry in entries)
    return (
        f"Reproduced causes: {len(entries)}. Wrong values or shapes: {symptoms['wrong-result']}. "
        f"A wrong dtype: {symptoms['wrong-dtype']}. With several operators: {several}."
    )


def catalogue_page(entries: Sequence[CatalogueEntry]) -> Iterator[str]:
    yield from (
        "# Catalogue of faults",
        "",
        f"Made by `onnx-parity catalogue`. {tally(entries)}",
        "",
    )
    yield from _LEGEND
    groups: dict[str, list[CatalogueEntry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda e: (not e.cause.is_silent, e.cause.operator.lower())):
        groups[entry.cause.subject].append(entry)
    header = "Operator or rule", "Symptom", "Stage", "Script", "torch", "Upstream", "Remedy"
    for subject, group in sorted(groups.items()):
        yield from ("", f"## {escape(subject)}", "", *table(header, map(_row, group)))


def differences(old: HuntLog, new: HuntLog) -> tuple[list[str], bool]:
    """The page, and whether the new hunt has a cause that the old one lacks."""
    before, after = ([*hunt.entries().values()] for hunt in (old, new))
    news = _lacking(after, before)
    sections = {"Only in the new hunt": news, "Not found again": _lacking(before, after)}
    counts = "; ".join(f"{title.lower()}: {len(group)}" for title, group in sections.items())
    lines = [f"Causes in both hunts: {len(after) - len(news)}; {counts}."]
    lines += ["", "A hunt tries only a sample. A cause is mended once its script passes."]
    for title, group in sections.items():
        rows = ([escape(e.cause.name), escape(e.brief)] for e in group)
        lines += ["", f"### {title}", "", *table(["Entry", "Fault"], rows)] * bool(group)
    return lines, bool(news)


def _lacking(
    entries: Sequence[CatalogueEntry], others: Sequence[CatalogueEntry]
) -> list[CatalogueEntry]:
    marks = {mark for other in others for mark in likenesses(other)}
    return [entry for entry in entries if marks.isdisjoint(likenesses(entry))]


def _row(entry: CatalogueEntry) -> list[str]:
    cause, sights = entry.cause, entry.sights
    versions = sorted(sights, key=lambda version: [*map(int, re.findall(r"\d+", version))])
    words = {"shows": "{}", "gone": "not {}", "unknown": "{} cannot tell"}
    home, upstream = f"{FAULTS}/{cause.name}", entry.upstream or "not searched"
    if entry.upstream and upstream != NO_REPORT:
        upstream = f"[#{escape(upstream.rpartition('/')[2])}]({quote(upstream, ':/#?=')})"
    return [
        f"[{escape(cause.operator)}]({home}/{REPORT})",
        cause.symptom.replace("-", " "),
        cause.stage,
        f"[{escape(', '.join(entry.operators))}]({home}/{SCRIPT})",
        escape(", ".join(words.get(sights[v], "{}?").format(v) for v in versions)),
        "listed; " * entry.is_listed + upstream,
        escape(entry.remedy or "not tried"),
    ]
