"""Other exports of a case and other ways to run a file, within one time limit."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from harness.artifact.file import Artifact
from harness.artifact.storage.reading import load_graph
from harness.artifact.validity import check_valid
from harness.checks.file_runs import FileRun, run_file
from harness.checks.options import Options
from harness.checks.outcome import ToleranceOf
from harness.core.errors import FaultError, UnsupportedError
from harness.core.findings import CheckName, Finding
from harness.exporters import dispatch
from harness.exporters.producers import Exported, adopt
from harness.exporters.settings import Settings
from harness.reference.trials import Reference, Trial
from harness.runtime.process import shared_worker
from harness.runtime.providers import SPECIFICATION, Provider
from harness.runtime.session import AS_SHIPPED, Session, Tuning, open_session

# The errors that some checks find in another export, on one provider.
Recheck = Callable[[Exported, Provider | None, Sequence[CheckName]], list[Finding]]

_REFERENCE_SECONDS = 20  # it is written for clarity, and takes minutes over a large convolution
_OPTIMIZER_SWITCH = {"dynamo": "optimize", "torchscript": "do_constant_folding"}


class OutOfTimeError(Exception):
    pass


@dataclass(frozen=True)
class Attempt:
    """An export from real tensors. `program` is what the dynamo exporter captured."""

    exported: Exported
    program: Any = None
    error: BaseException | None = None

    @property
    def file(self) -> Artifact | None:
        return self.exported.artifact


class Workbench:
    def __init__(
        self,
        reference: Reference,
        options: Options,
        tolerance_of: ToleranceOf,
        recheck: Recheck,
        folder: Path,
    ) -> None:
        self.reference, self.options, self.tolerance_of = reference, options, tolerance_of
        self.recheck, self._folder, self._numbers = recheck, folder, count()
        self._deadline = time.monotonic() + options.diagnose
        self._validity: dict[Path, bool] = {}
        self._attempts: list[tuple[Settings, Attempt]] = []

    @property
    def exporter(self) -> str | None:
        """None unless the file is one that we had an exporter of torch's make."""
        name = self.options.settings.exporter
        return name if isinstance(name, str) and self.options.onnx is None else None

    @property
    def optimizer_switch(self) -> str | None:
        """The export option that turns off the optimizer, if that ran."""
        settings, switch = self.options.settings, _OPTIMIZER_SWITCH.get(self.exporter or "")
        if self.exporter == "dynamo":
            return switch if dispatch.owes_optimization(settings) else None
        return switch if settings.options.get(switch or "", True) else None

    def seconds_left(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise OutOfTimeError
        return left

    def is_valid(self, file: Artifact) -> bool:
        if file.path not in self._validity:
            self._validity[file.path] = not any(check_valid(file.path))
        return self._validity[file.path]

    def new_path(self) -> Path:
        """In a folder of its own."""
        folder = self._folder / str(next(self._numbers))
        folder.mkdir()
        return folder / "model.onnx"

    def export(self, settings: Settings) -> Attempt:
        for known, attempt in self._attempts:
            if known == settings:
                return attempt
        self.seconds_left()
        model, path = self.reference.model, self.new_path()
        try:
            dispatch.check_supported(model, settings, "real")
            draft = dispatch.export_real(model, self.reference.behaviour, settings, path)
            attempt = Attempt(adopt(self.reference, path, draft, settings), draft.program)
        except UnsupportedError as reason:
            attempt = Attempt(Exported(skipped=str(reason)))
        except FaultError as fault:
            attempt = Attempt(Exported(findings=(fault.finding,)), error=fault.__cause__)
        # A program holds a copy of the weights, so only the first is kept.
        if any(earlier.program for _, earlier in self._attempts):
            attempt = replace(attempt, program=None)
        self._attempts.append((settings, attempt))
        return attempt

    def settings_of(self, file: Artifact | None) -> Settings | None:
        """How the file was made. None if it was not by one of torch's exporters."""
        if self.exporter or file is None:
            return self.options.settings if self.exporter else None
        model = load_graph(file.path)
        if model.producer_name != "pytorch":
            return None
        is_dynamo = any("pkg.torch.onnx.fx_node" in node.metadata_props for node in model.graph)
        is_lifted = any(port.role == "state" for port in file.schema.inputs)
        exporter, opset = "dynamo" if is_dynamo else "torchscript", model.opset_imports.get("")
        return Settings(exporter, opset, "state" if is_lifted else None)

    def unoptimised(self) -> Attempt:
        settings, switch = self.options.settings, self.optimizer_switch
        options = {**settings.options, switch: False} if switch else settings.options
        return self.export(replace(settings, options=options))

    def session(
        self, path: Path, provider: Provider, tuning: Tuning = AS_SHIPPED
    ) -> AbstractContextManager[Session]:
        timeout = min(self.options.timeout, self.seconds_left())
        if provider is SPECIFICATION:
            return open_session(shared_worker(), path, provider, min(timeout, _REFERENCE_SECONDS))
        return open_session(self.options.worker, path, provider, timeout, tuning)

    def run(
        self, file: Artifact, trial: Trial, provider: Provider, tuning: Tuning = AS_SHIPPED
    ) -> FileRun:
        try:
            with self.session(file.path, provider, tuning) as session:
                done = run_file(session, file.schema, self.reference.model, trial)
        except FaultError as fault:
            done = FileRun(trial, failure=fault.finding)
        self.seconds_left()  # a run that we cut short says nothing
        return done
