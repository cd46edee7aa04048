"""What a check returns, and the pieces that the checks of values share."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from harness.checks.file_runs import FileRun
from harness.core.findings import Cause, Code, Finding
from harness.core.schema import Key, Schema
from harness.core.scores import Detections, Similarity, TextScores
from harness.precision.views import View
from harness.reference.trials import Reference, Trial
from harness.report.coverage import Coverage
from harness.report.results import WeightAccount
from harness.verdict.compare import Comparison
from harness.verdict.judge import Difference

_CAUSES: dict[Code, Cause] = {
    "value": "wrong-value",
    "shape": "wrong-shape",
    "dtype": "wrong-dtype",
    "missing-output": "not-returned",
    "state": "wrong-state",
}


@dataclass(frozen=True)
class Evidence:
    """Where a finding was seen. `key` is None if the file failed to run. `view` is set if it
    was not seen in the file as shipped."""

    run: FileRun
    key: Key | None = None
    call: int = 1
    is_dropped: bool = False
    unshrunk: "Evidence | None" = None
    view: View | None = None


@dataclass
class Outcome:
    """`skipped` is the reason why nothing was compared. `notes` qualify what was."""

    findings: list[Finding] = field(default_factory=list)
    skipped: str | None = None
    notes: list[str] = field(default_factory=list)
    margin: float | None = None
    provider_share: float | None = None
    weights: tuple[WeightAccount, ...] = ()
    examples: int | None = None
    discarded: int | None = None
    excused: int | None = None
    explained_by: set[str] = field(default_factory=set)
    similarity: dict[str, Similarity] = field(default_factory=dict)
    text_scores: TextScores | None = None
    detections: tuple[Detections, ...] = ()
    coverage: Coverage | None = None
    is_asked: bool = True
    evidence: dict[Finding, Evidence] = field(default_factory=dict)

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def add(self, finding: Finding, evidence: Evidence | None = None) -> None:
        """One fault seen on several inputs or calls is reported once."""
        if all(
            (f.identity, f.severity) != (finding.identity, finding.severity) for f in self.findings
        ):
            self.findings.append(finding)
            if evidence is not None:
                self.evidence[finding] = evidence

    def join(self, other: "Outcome") -> None:
        """Take in a second part of the same check."""
        self.findings += other.findings
        self.evidence |= other.evidence
        self.notes += other.notes
        self.explained_by |= other.explained_by
        if other.margin is not None:
            self.compared(Comparison(margin=other.margin, excused=other.excused or 0))
        elif other.skipped and self.margin is None:
            self.skipped = other.skipped
        elif other.skipped:
            self.notes.append(other.skipped)

    def rewrite(self, change: Callable[[Finding], Finding]) -> None:
        """Each finding keeps its evidence."""
        self.findings = list(map(change, self.findings))
        self.evidence = {change(finding): seen for finding, seen in self.evidence.items()}

    def reword(self, change: Callable[[str], str]) -> None:
        """All its texts."""
        self.rewrite(
            lambda f: f.reworded(change(f.headline), tuple((k, change(t)) for k, t in f.rows))
        )
        self.notes, self.skipped = [*map(change, self.notes)], self.skipped and change(self.skipped)

    def compared(self, comparison: Comparison, subject: str | None = None) -> None:
        if subject is not None and comparison.similarity is not None:
            found = replace(comparison.similarity, output=subject)
            self.similarity[subject] = found.worst(self.similarity.get(subject, found))
        self.margin = max(self.margin or 0.0, comparison.margin)
        self.excused = (self.excused or 0) + comparison.excused
        self.explained_by |= comparison.explained_by


def describe_input(trial: Trial) -> str:
    return f"{trial.call.describe() or 'none'} ({trial.label})"


def on_input(finding: Finding, trial: Trial, call: int = 1) -> Finding:
    if call > 1:
        finding = finding.reworded(f"on call {call}, {finding.headline}")
    return finding.with_rows(input=describe_input(trial))


def title(key: Key, schema: Schema) -> str:
    """How a message names a value: by its PyTorch name, and by its graph name if that differs."""
    kind = {"user": "", "state": "state ", "mutated-input": "changed input "}[key.role]
    if key.role == "user" and key.source.partition(".")[0] != "output":
        kind = "output "
    name = next((port.name for port in schema.outputs if port.key == key), key.source)
    return f"{kind}{key.source}" + (f' ("{name}" in the graph)' if name != key.source else "")


def worded(difference: Difference, schema: Schema, reference: Reference) -> Finding:
    key, call, code = difference.key, difference.call, difference.code
    assert key is not None
    headline = (
        f"on call {call}, " * (call > 1) + f"{title(key, schema)} {difference.comparison.headline}"
    )
    cause: Cause = "later-call" if call > 1 else _CAUSES[code]
    finding = Finding(code, subject_of(key, reference), headline, cause=cause)
    return finding.with_rows(worst=difference.comparison.worst)


def subject_of(key: Key, reference: Reference) -> str:
    """The name that the user knows an output by."""
    names = zip(reference.behaviour.outputs, reference.model.case.output_names or (), strict=False)
    return dict(names).get(key.source, key.source) if key.role == "user" else key.source
