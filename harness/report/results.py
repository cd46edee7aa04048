"""The verdict: the result of every check, run or not."""

import functools
import json
import platform
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from harness.core.errors import one_line
from harness.core.files import PathLike, as_path, from_json, from_versioned, read_json
from harness.core.findings import CheckName, Finding
from harness.core.migrations import exporter_in, parts_of
from harness.core.outputs import REPORT, check_outputs
from harness.core.scores import Detections, Latency, Similarity, TextScores
from harness.core.staging import staged
from harness.report.coverage import Coverage

REPORT_FORMAT = 2

Status = Literal["passed", "failed", "known", "skipped"]
Fate = Literal[
    "kept", "aliased", "transposed", "folded", "merged", "lifted", "duplicated", "unused"
]

_SHOWN_PER_RESULT = 5
_OF_VALUES = ("outputs", "state", "generated")


@dataclass(frozen=True)
class WeightAccount:
    """What became of one weight. `aliases` are its other names in the model."""

    name: str
    aliases: tuple[str, ...]
    fate: Fate
    stored_as: tuple[str, ...]
    expected_copies: int
    stored_copies: int
    bytes: int
    wasted_bytes: int


@dataclass(frozen=True)
class Result:
    """One check of one file.

    Attributes:
        case, exporter, mode, lift, opset: Which file it is.
        provider, provider_options: Where it ran. None for a check that runs no file.
        check, status: The check, and "passed", "failed", "known" or "skipped".
        reason: Why it was skipped or is known to fail, or a note on what it compared.
        findings: Errors first.
        provider_share: The share of the graph's nodes that ran on the provider.
        margin: The largest share of its tolerance that any compared element used.
        weights: For `ties`, what became of each weight.
        examples, discarded: The generated inputs that were compared, and that the model refused.
        excused: The elements that agree only because PyTorch's own runs disagree.
        precision, similarity: For a half or quantized file, which it is, and its figures.
        explained_by: The rules beyond the plain tolerance that applied, and the variants it needed.
        coverage: What the inputs reached: on `generated`, or else on `outputs`.
        is_asked: False on a provider that was only tried in case it is there, and is not.
        text_scores: On `outputs`, a language model's KL divergence and its kin.
        detections: On `outputs`, a YOLO model's pictures with both sides' boxes.
        runtime: That of the provider. None for a check that runs no file, and in older reports.
        latency: On `outputs`, if it was asked for and the file passed there.
    """

    case: str
    exporter: str
    mode: str
    provider: str | None
    check: CheckName
    status: Status
    reason: str | None = None
    findings: tuple[Finding, ...] = ()
    lift: str | None = None
    opset: int | None = None
    provider_options: str | None = None
    provider_share: float | None = None
    margin: float | None = None
    weights: tuple[WeightAccount, ...] = ()
    examples: int | None = None
    discarded: int | None = None
    excused: int | None = None
    precision: str | None = None
    similarity: tuple[Similarity, ...] = ()
    coverage: Coverage | None = None
    is_asked: bool = True
    explained_by: tuple[str, ...] = ()
    text_scores: TextScores | None = None
    detections: tuple[Detections, ...] = ()
    runtime: str | None = None
    latency: Latency | None = None

    @property
    def label(self) -> str:
        lift = self.lift and f"lift={self.lift}"
        opset = self.opset and f"opset {self.opset}"
        how = self.provider, self.provider_options, lift, opset, self.precision
        parts = (self.exporter, self.mode, *how)
        return f"{self.case} [{', '.join(str(part) for part in parts if part)}]"

    def with_findings(self, findings: Iterable[Finding]) -> "Result":
        """The one place where findings decide a status."""
        ordered = tuple(sorted(findings, key=_errors_first))
        errors = [finding for finding in ordered if finding.severity == "error"]
        if not errors:
            return replace(self, findings=ordered)
        if all(error.known for error in errors):
            reason = " ".join(dict.fromkeys(str(error.known) for error in errors))
            return replace(self, findings=ordered, status="known", reason=reason)
        return replace(self, findings=ordered, status="failed")

    def describe(self) -> str:
        """The new errors of a failed result."""
        lines = [f"{self.label}: {error.code}: {error.message}" for error in _new(self)]
        if len(lines) > _SHOWN_PER_RESULT:
            lines[_SHOWN_PER_RESULT:] = [
                f"  and {len(lines) - _SHOWN_PER_RESULT} more in this check"
            ]
        return "\n".join(lines) or f"{self.label}: {self.reason}"

    @classmethod
    def from_dict(cls, data: Any) -> "Result":
        """Raises ValueError, with the field at fault, for anything that is not a result."""
        return from_json(cls, data, "result")


@dataclass(frozen=True)
class Report:
    """What `verify` found.

    Attributes:
        results: One for each check, mode and provider, whether it ran or not.
        environment: The versions and the seed that gave them.
    """

    results: tuple[Result, ...]
    environment: dict[str, Any] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        """No error but known ones, and each file was judged, with evidence."""
        statuses = {result.status for result in self.results}
        has_run = bool(statuses - {"skipped"})
        return "failed" not in statuses and has_run and not not_judged(self.results)

    @property
    def findings(self) -> list[Finding]:
        """Every finding, errors first. One that several providers have is listed once."""
        found = (f for result in each_fault_once(self.results) for f in result.findings)
        return sorted(found, key=_errors_first)

    def __bool__(self) -> bool:
        """So that `assert verify(case)` means what it says."""
        return self.ok

    def assert_ok(self) -> None:
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(str(self))

    def to_dict(self) -> dict[str, Any]:
        results = [asdict(result) for result in self.results]
        return {"format": REPORT_FORMAT, "environment": self.environment, "results": results}

    def save(self, path: PathLike) -> None:
        """Write the report as JSON."""
        check_outputs([(target := as_path(path, "The report's path"), REPORT)])
        with staged(target) as draft:
            draft.write_text(json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n", "utf-8")

    @classmethod
    def load(cls, path: PathLike) -> "Report":
        """Read a JSON report of this release or an earlier one."""
        file = as_path(path, "The report's path")
        with suppress(LookupError, TypeError, AttributeError):  # the next step names the flaw
            _migrate(data := read_json(file))
        return from_versioned(cls, data, REPORT_FORMAT, file, "an onnx-parity report")

    def __str__(self) -> str:
        once = zip(each_fault_once(self.results), self.results, strict=True)
        if failed := [
            r for r, whole in once if r.status == "failed" and (_new(r) or not _new(whole))
        ]:
            return "\n".join(result.describe() for result in failed)
        has_run = any(r.status != "skipped" or lacks_evidence(r) for r in self.results)
        if has_run and (unproven := not_judged(self.results)):
            return "\n".join(f"{result.label}: not passed: {result.reason}" for result in unproven)
        if not self.ok:
            exports = [result for result in self.results if result.check == "export"]
            reasons = dict.fromkeys(str(result.reason) for result in exports or self.results)
            return f"No check ran: {'; '.join(reasons) or 'none was selected'}"
        counts = Counter(result.status for result in self.results if result.is_asked)
        verdict = ", ".join(f"{count} {status}" for status, count in counts.items())
        parts = warning_lines, score_lines, latency_lines, coverage_lines
        return "\n".join([verdict, *(line for lines in parts for line in lines(self.results))])

    def __repr__(self) -> str:
        return f"<Report: {str(self).splitlines()[0] if self.ok else self}>"


def did_not_run(case: str, reason: str) -> Result:
    why = f"did not run: {one_line(reason)}"
    return Result(case, "none", "real", None, "export", "failed", why)


def _migrate(report: Any) -> None:
    for result in report["results"]:
        result["exporter"] = exporter_in(report["format"], result["exporter"])
        for finding in result.get("findings", ()):
            if "headline" not in finding:
                finding["headline"], finding["rows"] = parts_of(finding["message"])


def lacks_evidence(result: Result) -> bool:
    return any(finding.cause == "no-evidence" and not finding.known for finding in result.findings)


def not_judged(results: Iterable[Result]) -> list[Result]:
    """For each file that was never made, never run or had no evidence, the result that says why."""
    files: dict[tuple[object, ...], list[Result]] = {}
    for result in (result for result in results if result.is_asked):
        files.setdefault(_file_of(result), []).append(result)
    found = []
    for checks in files.values():
        has_error = any(r.status in ("failed", "known") for r in checks)
        ran = {_provider_of(r) for r in checks if r.status != "skipped" and r.check in _OF_VALUES}
        unrun = [
            result
            for result in checks
            if result.status == "skipped" and not has_error
            if result.check == "export"
            or (result.check == "outputs" and result.provider and _provider_of(result) not in ran)
        ]
        found += [*filter(lacks_evidence, checks), *unrun][:1]
    return found


def each_fault_once(results: Iterable[Result]) -> list[Result]:
    """A finding that a file has on several providers stays with the first, and names the others."""
    results = [*results]
    providers: dict[tuple[object, ...], list[tuple[str | None, str | None]]] = {}
    for result in results:
        for finding in result.findings:
            where = providers.setdefault(fault_of(result, finding), [])
            where += [_provider_of(result)] * (_provider_of(result) not in where)

    def own(result: Result) -> Iterator[Finding]:
        for finding in result.findings:
            first, *others = providers[fault_of(result, finding)]
            if first == _provider_of(result):
                names = (":".join(filter(None, other)) for other in others)
                yield finding.with_rows(shared=f"also on {', '.join(names)}") if others else finding

    return [replace(r, findings=tuple(own(r))) if r.findings else r for r in results]


def fault_of(result: Result, finding: Finding) -> tuple[object, ...]:
    """Equal for the same fault of one file on another provider."""
    is_the_providers = finding.code in ("provider", "load-error", "crash", "timeout")
    words = finding.headline if is_the_providers else None
    kind = finding.identity, finding.cause, finding.severity, finding.known, words
    return *_file_of(result), result.check, *kind


def _file_of(result: Result) -> tuple[object, ...]:
    return result.case, result.exporter, result.mode, result.lift, result.opset


def _provider_of(result: Result) -> tuple[str | None, str | None]:
    return result.provider, result.provider_options


def _new(result: Result) -> list[Finding]:
    return [f for f in result.findings if f.severity == "error" and not f.known]


def covered(results: Iterable[Result]) -> dict[str, Coverage]:
    """By file and provider. Where separate tests made both, the search has seen more."""
    ordered = sorted(results, key=lambda result: result.check == "generated")
    return {result.label: result.coverage for result in ordered if result.coverage}


def warning_lines(results: Iterable[Result]) -> list[str]:
    codes = Counter(
        f.code for r in each_fault_once(results) for f in r.findings if f.severity == "warning"
    )
    return [f"warnings: {', '.join(f'{n} {code}' for code, n in codes.items())}"] * bool(codes)


def score_lines(results: Iterable[Result]) -> list[str]:
    return [
        f"figures of {result.label}, which decide no verdict: {result.text_scores}"
        for result in results
        if result.text_scores
    ]


def latency_lines(results: Iterable[Result]) -> list[str]:
    return [f"latency of {result.label}: {result.latency}" for result in results if result.latency]


def coverage_lines(results: Iterable[Result]) -> list[str]:
    """A line for each file, or among many for the first few that left something out."""
    found = covered(results)
    if len(found) == 1:
        return [f"coverage: {coverage}" for coverage in found.values()]
    gaps = {
        label: coverage
        for label, coverage in found.items()
        if coverage.unreached or coverage.contract
    }
    shown = list((found if len(found) <= _SHOWN_PER_RESULT else gaps).items())[:_SHOWN_PER_RESULT]
    lines = [f"coverage of {label}: {coverage}" for label, coverage in shown]
    total = f"coverage: all was reached in {len(found) - len(gaps)} of {len(found)} files"
    return lines + [total] * (len(shown) < len(found))


@functools.cache  # it searches the whole path, and what is imported stays as it is
def installed_version(package: str) -> str | None:
    from importlib import metadata  # slow to import, and the plugin may never need it

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # a build such as onnxruntime-gpu has its own name
        return next(map(metadata.version, metadata.packages_distributions().get(package, ())), None)


def environment(seed: int, runtime: Mapping[str, str]) -> dict[str, Any]:
    packages = ("onnx-parity", "torch", "onnx", "onnxscript", "onnx-ir", "onnxruntime", "numpy")
    return {
        **{package: installed_version(package) for package in packages},
        **runtime,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "seed": seed,
    }


def _errors_first(finding: Finding) -> tuple[bool, bool]:
    return finding.severity != "error", finding.known is not None
