"""A finding on one input, and whether another run shows it too."""

from dataclasses import dataclass, replace
from functools import cached_property

from harness.artifact.file import Artifact
from harness.checks.file_runs import FileRun
from harness.checks.outcome import Evidence
from harness.core.arrays import Array
from harness.core.findings import Finding
from harness.diagnose.context import DiagnosisContext
from harness.reference.trials import Trial
from harness.runtime.session import AS_SHIPPED, Backend, Tuning
from harness.verdict.constants import SLIGHT
from harness.verdict.judge import error_ratio


@dataclass(frozen=True)
class Symptom:
    bench: DiagnosisContext
    finding: Finding
    evidence: Evidence
    file: Artifact
    backend: Backend

    @cached_property
    def trial(self) -> Trial:
        """Up to the call that fails, and run even where the file has fixed an axis."""
        trial, calls = self.evidence.run.trial, self.evidence.call
        return replace(trial, calls=trial.calls[:calls], steps=trial.steps[:calls], sizes={})

    @cached_property
    def seen(self) -> FileRun:
        done = self.evidence.run
        return done if done.steps or done.failure else self.run()

    @property
    def actual(self) -> Array | None:
        steps, key, call = self.seen.steps, self.evidence.key, self.evidence.call
        return steps[call - 1].get(key) if key and len(steps) >= call else None

    def run(
        self,
        file: Artifact | None = None,
        backend: Backend | None = None,
        tuning: Tuning = AS_SHIPPED,
    ) -> FileRun:
        return self.bench.run(file or self.file, self.trial, backend or self.backend, tuning)

    def is_in(self, done: FileRun) -> bool | None:
        """None if the run is wrong in some other way, or too near the line to tell."""
        if self.evidence.key is None:
            if done.failure:
                return True
            return None if done.verdict(self.bench.tolerances).differences else False
        if len(done.steps) < self.evidence.call:
            return None
        ratio = self._ratio(done.steps[self.evidence.call - 1].get(self.evidence.key))
        if ratio > 1:
            return True
        # An error must shrink to count as gone, and not only slip under the line.
        return False if ratio * SLIGHT <= self._ratio(self.actual) else None

    def _ratio(self, actual: Array | None) -> float:
        key = self.evidence.key
        if key is None or actual is None:
            return float("inf")
        return error_ratio(self.trial.steps[-1][key], actual, self.bench.tolerances.of(key))
