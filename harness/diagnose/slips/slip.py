"""A slip, and the test of whether it explains a failure."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property

from harness.artifact.file import Artifact
from harness.checks.file_runs import FileRun, run_file
from harness.core.arrays import Array
from harness.core.findings import Cause, Finding, Stage
from harness.diagnose.context import DiagnosisContext
from harness.diagnose.symptom import Symptom
from harness.reference.trials import Trial
from harness.runtime.session import UNOPTIMISED, Outputs, Runs, Session
from harness.verdict.constants import CLEAR, FAR

Feeds = Mapping[str, Array]


@dataclass(frozen=True)
class Slip:
    cause: Cause
    shown_by: str
    remedy: str
    stage: Stage | None = None

    def named_in(self, finding: Finding) -> Finding:
        rows = tuple(row for row in finding.rows if row[0] != "next")
        finding = replace(finding, cause=self.cause, stage=self.stage or finding.stage, rows=rows)
        return finding.with_rows(cause=f"{self.cause}: {self.shown_by}", next=self.remedy)


@dataclass(frozen=True)
class Suspect:
    """A file that fails. It has no `symptom` if no values were compared. `unpaired` is the file
    with its own noise."""

    bench: DiagnosisContext
    file: Artifact
    unpaired: Artifact
    symptom: Symptom | None

    @cached_property
    def trials(self) -> list[Trial]:
        """The example too: on a shrunk input, almost anything makes a difference vanish."""
        example = self.bench.reference.trials[0]
        evidence = self.symptom and (self.symptom.evidence.unshrunk or self.symptom.evidence)
        failing = [evidence.run.trial] if evidence else []
        return [*failing, *[example] * all(t.call is not example.call for t in failing)]

    @cached_property
    def runs(self) -> list[FileRun]:
        with self.session() as session:
            return [self.run(session, trial) for trial in self.trials]

    def session(self) -> AbstractContextManager[Session]:
        """A slip is in the file. What a fusion or a provider does to it can look like one."""
        return self.bench.session(self.file.path, self.bench.cpu, UNOPTIMISED)

    def run(self, session: Runs, trial: Trial, change: Callable[[Feeds], Feeds] = dict) -> FileRun:
        self.bench.seconds_left()
        changed = _Fed(session, change)
        return run_file(changed, self.file.schema, self.bench.reference, replace(trial, sizes={}))

    def is_right(self, runs: Iterable[FileRun]) -> bool:
        """Undoing a slip rounds too, so a trace of a large error may be left."""
        return all(self._error(run) <= self._allowed for run in runs)

    @property
    def is_wrong(self) -> bool:
        return not self.symptom or max(map(self._error, self.runs)) > 1

    @cached_property
    def _allowed(self) -> float:
        if not self.symptom:
            return 1
        return min(max(*(self._error(run) / FAR for run in self.runs), 1), CLEAR)

    def _error(self, run: FileRun) -> float:
        return max((d.ratio for d in run.verdict(self.bench.tolerances).differences), default=0)


@dataclass(frozen=True)
class _Fed:
    session: Runs
    change: Callable[[Feeds], Feeds]

    def run(self, feeds: Feeds) -> Outputs:
        return self.session.run(self.change(feeds))
