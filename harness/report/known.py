"""Known faults: upstream defects that are reported, but do not fail the run."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from harness.core.errors import UsageError, unknown
from harness.core.files import read_toml
from harness.core.findings import Cause, CheckName, Code, Finding
from harness.core.migrations import OLD_NAME, RENAMED, exporter_in
from harness.core.project import PYPROJECT, as_key, table_of, with_plain_keys
from harness.core.runtimes import ONNXRUNTIME, OTHER_RUNTIMES
from harness.core.wording import short_name
from harness.report.results import Result, installed_version

KNOWN_FORMAT = 2

_NEARLY = 0.75
_PACKAGES = (
    "torch",
    "onnx",
    "onnxscript",
    ONNXRUNTIME,
    *(r.package for r in OTHER_RUNTIMES.values()),
)
_REQUIRED = ("case", "code", "reason")
# Result fields that an entry can narrow, with their values where the set is closed.
_SCOPES: dict[str, tuple[str, ...] | None] = {
    "exporter": None,
    "mode": ("real", "fake"),
    "provider": None,
    "runtime": (ONNXRUNTIME, *OTHER_RUNTIMES),
    "lift": ("none", "state", "all"),
    "check": get_args(CheckName),
}
_KEYS = (*_REQUIRED, *_SCOPES, "subject", "cause", "message", *map(as_key, _PACKAGES))

# The check that must have run before an entry with this code can be called stale.
_FOUND_BY = {
    "state": "state",
    "name": "names",
    "tie": "ties",
    "mode-mismatch": "modes",
    "export-error": "export",
    "invalid-model": "export",
}
# After one of these nothing was compared, so other faults had no chance to show.
_CUT_SHORT = ("provider", "load-error", "crash", "timeout")


@dataclass(frozen=True)
class KnownFault:
    """One `[[fault]]` entry whose version ranges hold here. `origin` says where it stands."""

    case: str
    code: str
    reason: str
    scope: dict[str, tuple[str, ...]]
    subject: str | None
    cause: str | None
    message: str
    origin: str

    def covers(self, result: Result) -> bool:
        return result.case == self.case and all(
            (getattr(result, key) or "none").lower() in values for key, values in self.scope.items()
        )

    def matches(self, result: Result, finding: Finding) -> bool:
        return (
            self.covers(result)
            and finding.code == self.code
            and self.subject in (None, finding.subject)
            and self.cause in (None, finding.cause)
            and self.message in finding.message
        )

    def nearly_matches(self, result: Result, finding: Finding) -> bool:
        """A new error, but for the `message`."""
        is_new = finding.severity == "error" and not finding.known
        return is_new and replace(self, message="").matches(result, finding)


def load_known_faults(
    path: Path, versions: Mapping[str, str] | None = None
) -> tuple[KnownFault, ...]:
    """The entries that apply to `versions`, or else to what is installed. All are validated."""
    data = _read(path)
    for key in data.keys() - {"format", "fault"}:
        raise UsageError(f"{path}: {unknown('key', key, ('format', 'fault'))}")
    if (version := data.get("format", 1)) not in range(1, KNOWN_FORMAT + 1):
        raise UsageError(
            f"{path} has format {version!r}, and this release reads up to {KNOWN_FORMAT}."
        )
    entries = data.get("fault", [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UsageError(f"{path}: each entry must start with [[fault]], in double brackets.")

    faults = []
    for number, entry in enumerate(entries, 1):
        origin = f"{path.name}, entry {number}"
        try:
            entry = with_plain_keys(entry, "a key")
            parsed = _parse(entry, origin, version)
            if all([_in_range(entry, package, versions or {}) for package in _PACKAGES]):  # noqa: C419 validate all
                faults += parsed
        except UsageError as error:
            raise UsageError(f"{path}, entry {number}: {error}") from None
    return tuple(faults)


def mark_known(result: Result, faults: Sequence[KnownFault]) -> Result:
    def mark(finding: Finding) -> Finding:
        if finding.known:
            return finding
        finding = finding.reworded(rows=tuple(row for row in finding.rows if row[0] != "known"))
        reasons = (fault.reason for fault in faults if fault.matches(result, finding))
        finding = replace(finding, known=next(reasons, None))
        near = (fault.origin for fault in faults if fault.nearly_matches(result, finding))
        hint = f'but for its message; if it is this bug, match on cause = "{finding.cause}"'
        return finding.with_rows(known=next((f"{origin} matches {hint}" for origin in near), None))

    return result.with_findings(map(mark, result.findings))


def misspelt(faults: Sequence[KnownFault], results: Sequence[Result]) -> Iterator[str]:
    """A run may leave cases out, so only a name that is nearly that of a failed one is suspect."""
    cases = {result.case for result in results}
    failed = {result.case for result in results if result.status == "failed"}
    for fault in (fault for fault in faults if fault.case not in cases):
        beside = {other.case for other in faults if other.origin == fault.origin}
        names = {name.lower(): name for name in failed - beside}
        for near in difflib.get_close_matches(fault.case.lower(), names, 1, _NEARLY):
            yield (
                f"expected failure: {fault.origin} is for {fault.case!r}, and no such case ran. "
                f"Did you mean {names[near]!r}?"
            )


def stale_faults(faults: Iterable[KnownFault], results: Sequence[Result]) -> list[KnownFault]:
    """Entries whose check ran within their scope, and never gave their finding."""

    by_case: dict[str, list[Result]] = {}
    for result in results:
        by_case.setdefault(result.case, []).append(result)

    def is_stale(fault: KnownFault) -> bool:
        ran = [r for r in by_case.get(fault.case, ()) if fault.covers(r) and r.status != "skipped"]
        checks = fault.scope.get("check", (_FOUND_BY.get(fault.code, "outputs"),))
        found = [(r, finding) for r in ran for finding in r.findings]
        fired = any(fault.matches(*pair) or fault.nearly_matches(*pair) for pair in found)
        reached = [r for r in ran if not any(f.code in _CUT_SHORT for f in r.findings)]
        return not fired and any(r.check in checks for r in reached)

    return [fault for fault in faults if is_stale(fault)]


def _read(path: Path) -> dict[str, Any]:
    if path.name == PYPROJECT:
        return {"fault": table_of(path).get("fault", [])}
    return with_plain_keys(read_toml(path), str(path))


def _parse(entry: dict[str, Any], origin: str, version: int) -> list[KnownFault]:
    """One for each case that the entry names, so that each goes stale on its own."""
    for key in entry:
        if key not in _KEYS:
            raise unknown("key", key, _KEYS)
    for key in _REQUIRED:
        if key not in entry:
            raise UsageError(f"{key!r} is missing. Every entry needs {', '.join(_REQUIRED)}.")
    fault = KnownFault(
        case="",
        code=_choice(entry["code"], "code", get_args(Code)),
        reason=" ".join(_text(entry["reason"], "reason").split()),
        scope={key: _scope(entry[key], key, version) for key in _SCOPES if key in entry},
        subject=_text(entry["subject"], "subject") if "subject" in entry else None,
        cause=_choice(entry["cause"], "cause", get_args(Cause)) if "cause" in entry else None,
        message=_text(entry["message"], "message") if "message" in entry else "",
        origin=origin,
    )
    return [replace(fault, case=case) for case in _texts(entry["case"], "case")]


def _text(value: object, key: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise UsageError(f"{key!r} must be a non-empty string in quotes, not {value!r}.")
    return value.strip()


def _choice(value: object, key: str, choices: tuple[str, ...]) -> str:
    if (word := _text(value, key).lower().replace("_", "-")) not in choices:
        raise unknown(key, value, choices)
    return word


def _texts(given: object, key: str) -> list[str]:
    return [_text(item, key) for item in (given if isinstance(given, list) and given else [given])]


def _scope(given: object, key: str, version: int) -> tuple[str, ...]:
    values = tuple(map(short_name, _texts(given, key)))
    if key == "exporter":
        values = tuple(exporter_in(version, value) for value in values)
        if OLD_NAME in values:
            raise UsageError(RENAMED)
    choices = _SCOPES[key]
    for value in values:
        if choices is not None and value not in choices:
            raise unknown(key, value, choices)
    return values


def _in_range(entry: dict[str, Any], package: str, in_use: Mapping[str, str]) -> bool:
    if (given := entry.get(as_key(package))) is None:
        return True
    from packaging.specifiers import InvalidSpecifier, SpecifierSet
    from packaging.version import Version

    try:
        versions = SpecifierSet(_text(given, package))
    except InvalidSpecifier:
        raise UsageError(
            f"{package} = {given!r} is not a version range such as '>=2.6,<2.14'."
        ) from None
    installed = in_use.get(package) or installed_version(package)
    # A nightly or a local build counts as the release that it leads to.
    return installed is not None and Version(installed).base_version in versions
