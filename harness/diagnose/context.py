"""Other exports of a case and other ways to run a file, within one time limit."""

import copy
import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.artifact.file import Artifact
from harness.artifact.storage.reading import load_graph
from harness.artifact.validity import check_valid
from harness.checks.file_runs import FileRun, run_file
from harness.checks.prefetch import Prefetch
from harness.checks.setup import Setup
from harness.checks.tasks import outcomes_of
from harness.core.budget import OutOfBudget, budget_left
from harness.core.errors import FaultError
from harness.core.findings import CheckName, Finding
from harness.core.providers import CPU, Provider
from harness.core.supervision import DiedError, supervised
from harness.exporters.exporter import Settings
from harness.exporters.producers import Export, Exported
from harness.exporters.registry import EXPORTERS
from harness.precision.views import View
from harness.reference.trials import Reference, Trial
from harness.runtime.registry import specification
from harness.runtime.session import AS_SHIPPED, Backend, Session, Tuning

_OVERTIME = 10  # seconds


class OutOfTimeError(Exception):
    pass


class DiagnosisContext:
    """`settings` are None unless the file is one that we had a configurable exporter make."""

    def __init__(self, setup: Setup, reference: Reference, seconds: float | None = None) -> None:
        self.setup, self.reference = setup, reference
        self.job, self.tolerances, settings = setup.job, setup.tolerances, setup.producer.settings
        self.settings = settings if settings and settings.exporter.is_configurable else None
        self.optimizer = self.settings.optimizer if self.settings else None
        self.captures = self.settings.exporter.captures if self.settings else None
        self.cpu = Backend(setup.runtime, CPU)
        self.specification = Backend(specification(), CPU)
        self._deadline = time.monotonic() + min(seconds or setup.job.diagnose, budget_left())
        self._validity: dict[Path, bool] = {}
        self._errors: dict[object, list[Finding]] = {}
        self._attempts: list[tuple[Settings, Exported]] = []

    def on(self, view: View) -> "DiagnosisContext":
        """With its tolerances, and in what is left of the time."""
        other = copy.copy(self)
        other.setup, other.tolerances = (
            replace(self.setup, tolerances=view.tolerances),
            view.tolerances,
        )
        return other

    def against(self, reference: Reference) -> "DiagnosisContext":
        """The same files, for another model or contract."""
        other = copy.copy(self)
        eager: Any = {
            "reference": reference,
            "model": reference.model,
            "behaviour": reference.behaviour,
        }
        other.setup = replace(self.setup, pairings={}, views={}, ahead=Prefetch(), **eager)
        other.reference, other._errors = reference, {}
        return other

    def seconds_left(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise OutOfTimeError
        return left

    @contextmanager
    def supervised(self, key: object, is_timed: bool) -> Iterator[None]:
        """The time limit is checked between steps. A supervisor also stops a step that overruns."""
        left = max(self._deadline - time.monotonic(), 0) + _OVERTIME if is_timed else math.inf
        try:
            with supervised("the diagnosis", None, key, seconds=left):
                yield
        except DiedError as died:
            if died.death.kind != "timeout":
                raise
            self._deadline = 0
            raise OutOfTimeError from None

    def is_valid(self, file: Artifact) -> bool:
        if file.path not in self._validity:
            self._validity[file.path] = not any(check_valid(file.path))
        return self._validity[file.path]

    def new_path(self) -> Path:
        """In a folder of its own."""
        return Path(tempfile.mkdtemp(dir=self.setup.folder), "model.onnx")

    def export(self, settings: Settings) -> Exported:
        """From real tensors, once for equal settings."""
        for known, exported in self._attempts:
            if known == settings:
                return exported
        if (
            self.seconds_left() < max((e.seconds for e in self.setup.exports.values()), default=0)
            and self.job.budget
        ):
            raise OutOfBudget  # an export cannot be stopped on its way
        producer = Export(settings, keeps_details=True)
        exported = producer.produce(self.setup.model, self.setup.behaviour, "real", self.new_path())
        # A program holds a copy of the weights, so only the first is kept.
        if any(earlier.program for _, earlier in self._attempts):
            exported = replace(exported, program=None)
        self._attempts.append((settings, exported))
        return exported

    def again(self) -> Exported:
        assert self.settings is not None
        return self.export(self.settings)

    def unoptimised(self) -> Exported:
        assert self.settings is not None
        first = self.setup.exports.get("real")
        if first and first.error and first.findings[0].stage in ("capture", "translate"):
            return first  # it never got to the optimizer
        return self.export(self.settings.without(self.optimizer))

    def settings_of(self, file: Artifact | None) -> Settings | None:
        """How the file was made. None if it was not by one of torch's exporters."""
        if self.settings or file is None:
            return self.settings
        graph = load_graph(file.path)
        if graph.producer_name != "pytorch":
            return None
        lift = "state" if any(port.role == "state" for port in file.schema.inputs) else None
        makers = (exporter for exporter in EXPORTERS.values() if exporter.recognises(graph))
        return next((Settings(e, graph.opset_imports.get(""), lift) for e in makers), None)

    def errors_in(
        self, exported: Exported, provider: Provider | None, checks: Sequence[CheckName]
    ) -> list[Finding]:
        """What these checks find in another export. Each finding of a file asks the same."""
        providers = (provider,) if provider else self.job.providers[:1]
        job = replace(self.job, modes=("real",), providers=providers, checks=tuple(checks))
        setup = replace(self.setup, job=job, exports={"real": exported}, remembers=False)
        key = exported.artifact and exported.artifact.path, providers, job.checks
        if key not in self._errors or exported.artifact is None:
            self._errors[key] = [
                e for outcome in outcomes_of(setup).values() for e in outcome.errors
            ]
        return self._errors[key]

    def session(
        self, path: Path, backend: Backend, tuning: Tuning = AS_SHIPPED
    ) -> AbstractContextManager[Session]:
        timeout = min(self.job.timeout, self.seconds_left(), backend.runtime.abilities.patience)
        path = self.setup.runnable(path, backend.provider)
        return backend.runtime.open(path, backend.provider, timeout, tuning)

    def run(self, file: Artifact, trial: Trial, backend: Backend, tuning: Tuning) -> FileRun:
        file = self.setup.pairing(file).file
        try:
            with self.session(file.path, backend, tuning) as session:
                done = run_file(session, file.schema, self.reference, trial)
        except FaultError as fault:
            done = FileRun(trial, failure=fault.finding)
        self.seconds_left()  # a run that we cut short says nothing
        return done
