"""One try of a recipe: the pipeline, with its file kept and its first error diagnosed."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from harness.artifact.file import Artifact, data_files
from harness.artifact.storage.reading import load_graph
from harness.checks.file_runs import feed
from harness.checks.setup import Setup
from harness.core.errors import FaultError, UnsupportedError
from harness.core.findings import Finding
from harness.core.recipe import Recipe, of_kind
from harness.diagnose.context import DiagnosisContext, OutOfTimeError
from harness.diagnose.diagnosis import first_lead
from harness.diagnose.proposals import Proposal, broad_proposals, narrow_proposals
from harness.exporters.producers import Export
from harness.exporters.remedies import rewrite_file
from harness.model.case import Case
from harness.pipeline import run as pipeline
from harness.pipeline.options import EXPORT_OPTIONS, job_for
from harness.pipeline.recipes import OneReference
from harness.pipeline.run import Conclude, Outcomes, Overrides, Results
from harness.report.results import Report

_TIMED_RUNS, _TIMED_SECONDS = 15, 1.0
_NO_RUN = ("invalid-model", "load-error", "run-error", "crash", "timeout")


@dataclass
class Attempt:
    """`fault` is its first new error, and `narrow` and `broad` what may mend that. `seconds` is
    the time of one run on the example."""

    recipe: Recipe
    report: Report = field(default_factory=lambda: Report(()))
    file: Artifact | None = None
    fault: Finding | None = None
    narrow: list[Proposal] = field(default_factory=list)
    broad: list[Proposal] = field(default_factory=list)
    nodes: int | None = None
    bytes: int | None = None
    seconds: float | None = None
    opset: int | None = None

    @property
    def ok(self) -> bool:
        return self.report.ok and self.fault is None and self.file is not None

    @property
    def symptom(self) -> tuple[object, ...]:
        """Equal if a remedy has changed nothing that matters."""
        if (fault := self.fault) is None:
            return (str(self.report),)
        details, exporter = fault.diagnosis, self.report.results[0].exporter
        blamed = details and (details.operator, details.culprit)
        words = fault.headline if self.file is None or fault.code in _NO_RUN else None
        return exporter, fault.identity, fault.stage, blamed, fault.source, words

    @property
    def reach(self) -> int:
        """How far its file got: 0 if there is none, 1 if it does not run, and else 2."""
        return 0 if self.file is None else 1 if self.fault and self.fault.code in _NO_RUN else 2


class Attempts:
    """With `given`, a recipe rewrites that file, and else it steers an export."""

    def __init__(self, case: Case, options: dict[str, Any], folder: Path) -> None:
        self.case, self.options, self.folder = case, options, folder
        self.reference, self._numbers = OneReference(), count()
        self.made: dict[tuple[object, ...], Attempt] = {}

    def of(self, recipe: Recipe, seed: int, given: Path | None = None) -> Attempt:
        key = frozenset(recipe.steps), seed, given
        if key not in self.made:
            options: dict[str, Any] = {"onnx": None, "bind": None, "recipe": recipe}
            if given is not None:
                options = {"onnx": self._rewritten(given, recipe)}
            self.made[key] = self._run(Attempt(recipe), self.options | options | {"seed": seed})
        return self.made[key]

    def of_finished(
        self, path: Path, options: dict[str, Any], conclude: Conclude | None = None
    ) -> Report:
        """As its user would verify it."""
        kept = {k: v for k, v in self.options.items() if k not in (*EXPORT_OPTIONS, "modes")}
        overrides = Overrides(self.reference, conclude=conclude or pipeline.with_diagnoses)
        return pipeline.run(self.case, job_for(kept | options | {"onnx": path}), overrides)

    def measured(
        self, path: Path, options: dict[str, Any], checks: Sequence[str] | None = ("export",)
    ) -> Attempt:
        """The size and the run time of a file, which by default is taken as verified already."""
        attempt = Attempt(Recipe())

        def conclude(setup: Setup, outcomes: Outcomes, results: Results) -> Results:
            if file := setup.exported(setup.job.modes[0]).artifact:
                self._keep(attempt, file, setup)
            return results

        attempt.report = self.of_finished(path, options | {"checks": checks}, conclude)
        return attempt

    def new_folder(self) -> Path:
        (folder := self.folder / str(next(self._numbers))).mkdir()
        return folder

    def _rewritten(self, given: Path, recipe: Recipe) -> Path:
        if not recipe.steps or (eager := self.reference.latest) is None:
            return given
        path = self.new_folder() / given.name
        rewrite_file(given, path, recipe.steps, eager.model, eager.behaviour)
        return path

    def _run(self, attempt: Attempt, options: dict[str, Any]) -> Attempt:
        def conclude(setup: Setup, outcomes: Outcomes, results: Results) -> Results:
            assert setup.reference is not None
            bench = DiagnosisContext(setup, setup.reference)
            if lead := first_lead(bench, outcomes, results):
                attempt.fault, attempt.broad = lead.finding, [*broad_proposals(bench, lead)]
                with suppress(OutOfTimeError):
                    for proposal in narrow_proposals(bench, lead):
                        attempt.narrow.append(proposal)
            if file := setup.exported(setup.job.modes[0]).artifact:
                self._keep(attempt, file, setup)
            return results

        overrides = Overrides(self.reference, _keeping_errors, conclude)
        attempt.report = pipeline.run(self.case, job_for(options), overrides)
        errors = (f for f in attempt.report.findings if f.severity == "error" and not f.known)
        attempt.fault = attempt.fault or next(errors, None) or _frozen_by_us(attempt)
        return attempt

    def _keep(self, attempt: Attempt, file: Artifact, setup: Setup) -> None:
        graph = load_graph(file.path)
        files = [file.path.absolute(), *data_files(graph)]
        attempt.nodes = sum(len(part) for part in graph.graphs())
        attempt.bytes = sum(path.stat().st_size for path in files)
        attempt.opset = graph.opset_imports.get("")
        with suppress(FaultError, UnsupportedError):
            attempt.seconds = _run_time(file, setup)
        attempt.file = file
        if attempt.fault is None and file.path.is_relative_to(setup.folder):
            attempt.file = replace(file, path=_moved(files, self.new_folder()))


def _keeping_errors(export: Export) -> Export:
    export.keeps_errors = True
    return export


def _moved(files: Sequence[Path], folder: Path) -> Path:
    for file in files:
        (target := folder / file.relative_to(files[0].parent)).parent.mkdir(exist_ok=True)
        file.replace(target)
    return folder / files[0].name


def _run_time(file: Artifact, setup: Setup) -> float:
    model, job = setup.model, setup.job
    feeds = {port.name: feed(port, model, model.call) for port in file.schema.inputs}
    with setup.runtime.open(file.path, job.providers[0], job.timeout) as session:
        count = round(_TIMED_SECONDS / max(session.seconds(feeds, 2)[-1], 1e-9))
        return statistics.median(session.seconds(feeds, min(max(count, 1), _TIMED_RUNS)))


def _frozen_by_us(attempt: Attempt) -> Finding | None:
    """One exporter refuses a branch, and the other freezes it. To switch is then no remedy."""
    frozen = (f for f in attempt.report.findings if f.cause == "frozen-branch")
    return next(frozen, None) if of_kind(attempt.recipe.steps, "exporter") else None
