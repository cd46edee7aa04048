"""What changed between two reports."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from harness.core.findings import Code, Finding
from harness.report.results import Report, Result

GROWTH_FACTOR = 2
GROWTH_FLOOR = 0.05  # of the tolerance; below it, a doubling is the luck of rounding
SHARE_DROP = 0.1  # of the nodes

_GRAVITY = {"skipped": 0, "passed": 1, "known": 2, "failed": 3}


@dataclass(frozen=True)
class Change:
    """One check in both reports. `findings` are the errors that came, or those that went."""

    old: Result | None
    new: Result | None
    findings: tuple[Finding, ...] = ()


@dataclass
class Changes:
    versions: dict[str, tuple[Any, Any]]
    new_failures: list[Change] = field(default_factory=list)
    stopped: list[Change] = field(default_factory=list)
    fixed: list[Change] = field(default_factory=list)
    grown: list[Change] = field(default_factory=list)
    fell_back: list[Change] = field(default_factory=list)
    started: list[Change] = field(default_factory=list)

    @property
    def has_regression(self) -> bool:
        return bool(self.new_failures or self.stopped)


def compare_reports(old: Report, new: Report) -> Changes:
    names = dict.fromkeys([*old.environment, *new.environment])
    versions = {name: (old.environment.get(name), new.environment.get(name)) for name in names}
    changes = Changes({name: pair for name, pair in versions.items() if pair[0] != pair[1]})
    for before, after in _pairs(old, new):
        _classify(before, after, changes)
    return changes


def _classify(old: Result | None, new: Result | None, changes: Changes) -> None:
    if new is None or new.status == "skipped":
        if _ran(old):
            changes.stopped.append(Change(old, new))
        return
    if old is None or old.status == "skipped":
        # A check that starts out with a known fault is news, but nothing got worse.
        group = changes.new_failures if new.status == "failed" else changes.started
        group.append(Change(old, new, tuple(_errors(new).values())))
        return
    if (old.provider_share or 0) - (new.provider_share or 1) >= SHARE_DROP:
        changes.fell_back.append(Change(old, new))
    before, after = _errors(old), _errors(new)
    came = tuple(finding for key, finding in after.items() if key not in before)
    went = tuple(finding for key, finding in before.items() if key not in after)
    if new.status == "failed" and old.status == "known":  # its entry no longer covers it
        came = came or tuple(after.values())
    if came or (new.status == "failed" and old.status == "passed"):
        changes.new_failures.append(Change(old, new, came))
    elif went or (new.status == "passed" and old.status != "passed"):
        changes.fixed.append(Change(old, new, went))
    elif new.status == "passed" and _has_grown(old.margin, new.margin):
        changes.grown.append(Change(old, new))


def _has_grown(old: float | None, new: float | None) -> bool:
    return old is not None and new is not None and new >= max(GROWTH_FLOOR, GROWTH_FACTOR * old)


def _pairs(old: Report, new: Report) -> Iterator[tuple[Result | None, Result | None]]:
    """The dynamo exporter replaced dynamo_export, so each stands in where only it ran."""
    before, after = _by_identity(old), _by_identity(new)
    exporters = [{r.exporter for r in report.results if _ran(r)} for report in (old, new)]
    for gone, heir in (("dynamo_export", "dynamo"), ("dynamo", "dynamo_export")):
        if gone in exporters[0] - exporters[1] and heir in exporters[1] - exporters[0]:
            before = {
                _identity(replace(r, exporter=heir)) if r.exporter == gone else key: r
                for key, r in before.items()
                if r.exporter != heir
            }
            after = {key: r for key, r in after.items() if r.exporter != gone}
    for key in dict.fromkeys([*before, *after]):
        yield before.get(key), after.get(key)


def _identity(result: Result) -> tuple[str, str]:
    return result.label, result.check


def _by_identity(report: Report) -> dict[tuple[str, str], Result]:
    """Where several tests made the same check, the gravest result counts."""
    ordered = sorted(report.results, key=lambda result: _GRAVITY[result.status])
    return dict(sorted({_identity(result): result for result in ordered}.items()))


def _ran(result: Result | None) -> bool:
    return result is not None and result.status != "skipped"


def _errors(result: Result) -> dict[tuple[Code, str], Finding]:
    return {f.identity: f for f in result.findings if f.severity == "error"}
