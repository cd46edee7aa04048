"""Running the checks of one case, each piece of work once."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from harness.artifact.file import Artifact
from harness.artifact.mapping import parse_mapping
from harness.artifact.storage.reading import load_graph
from harness.artifact.weights.account import WeightMap, map_weights
from harness.checks.feedback import check_feedback
from harness.checks.file_runs import FileRun, run_file, without_omitted
from harness.checks.generated import Failure, SearchResult, check_generated, differences
from harness.checks.modes import check_modes
from harness.checks.options import Options, fixed_tolerances
from harness.checks.outcome import Outcome
from harness.checks.outputs import check_outputs
from harness.checks.precision import precision_of, state_the_measure, unpromised
from harness.checks.providers import check_share, compare_with_cpu
from harness.checks.rows import check_rows
from harness.checks.search import Budget, search
from harness.checks.state import check_state
from harness.checks.tasks import Task, exporter_name, tasks_of
from harness.checks.weights import check_names, check_ties
from harness.core.errors import FaultError, UnsupportedError
from harness.core.findings import Finding
from harness.core.progress import step
from harness.exporters.graph_pass import through
from harness.exporters.producers import Exported, adopt, produce
from harness.exporters.settings import MODES
from harness.reference.feedback import rollouts
from harness.reference.generate.profile import profiles_of
from harness.reference.trials import Reference, Trial
from harness.runtime.providers import CPU, Provider
from harness.runtime.session import Session, open_session, why_unavailable

Produce = Callable[[Path], Exported]
Obtain = Callable[[str, Produce], Exported]


@dataclass(frozen=True)
class _Runs:
    """A file on one provider, on every trial."""

    replays: list[FileRun]
    share: float | None = None
    explored: SearchResult | None = None
    rolled: list[FileRun] = field(default_factory=list)
    rows: Outcome | None = None


class Examination:
    """Does each piece of work when a selected check first needs it, and only once."""

    def __init__(
        self,
        reference: Reference,
        options: Options,
        obtain: Obtain,
        remembers: bool = True,
        folder: Path | None = None,
    ) -> None:
        """A graph pass writes its files to `folder`."""
        self._remembers, self._folder = remembers, folder
        self.reference, self.options, self._obtain = reference, options, obtain
        self.precision = options.precision or "full"
        if options.onnx is not None:
            graph = load_graph(options.onnx)
            self._hints = parse_mapping(options.bind, graph, reference.model, reference.behaviour)
            self.precision = options.precision or precision_of(graph, reference)
        self.tolerance_of = fixed_tolerances(options, reference, self.precision).get
        if reference.model.case.domains:
            profiles_of(reference)  # refuses a bad domain before any export starts
        has_feedback = reference.model.case.feedback and "state" in options.checks
        self._rollouts = list(rollouts(reference)) if has_feedback else []
        self._exports: dict[str, Exported] = {}
        self._weight_maps: dict[Path, WeightMap] = {}
        self._runs: dict[tuple[Path, Provider], _Runs] = {}
        self._explored: set[Task] = set()
        self._reported: set[tuple[str, Provider]] = set()

    def outcomes(self) -> dict[Task, Outcome]:
        outcomes = {}
        for task in tasks_of(self.options):
            try:
                outcomes[task] = self._check(task)
            except UnsupportedError as reason:
                outcomes[task] = Outcome(skipped=str(reason))
        # Whichever checks were selected, a failed export must not pass for a skip.
        failed = [Task(mode, None, "export") for mode, e in self._exports.items() if e.findings]
        # Nor must a fault on the given inputs, which the `generated` check leaves to this one.
        for task in [task for task in outcomes if task.check == "generated"]:
            given = replace(task, check="outputs")
            if given not in outcomes and task in self._explored:
                outcome = self._check(given)
                if any(finding.severity == "error" for finding in outcome.findings):
                    outcomes[given] = outcome
        return {task: self._check(task) for task in failed} | outcomes

    def _check(self, task: Task) -> Outcome:
        """Raises UnsupportedError with the reason for a skip."""
        if task.check == "export":
            exported = self.export(task.mode)
            return Outcome([*exported.findings], exported.skipped, [*exported.notes])
        if task.provider is None and self.precision != "full":
            return Outcome(skipped=f"{self.precision} weights cannot be matched by value")
        if task.provider is None:
            weights = self._weight_map(self._file(task.mode))
            return check_names(weights) if task.check == "names" else check_ties(weights)
        if reason := why_unavailable(self.options.worker, task.provider):
            # One error, on the first check that needs the provider.
            if not task.provider.required or (task.mode, task.provider) in self._reported:
                return Outcome(skipped=reason)
            self._reported.add((task.mode, task.provider))
            return Outcome(
                [
                    Finding("provider", task.provider.name, reason).with_rows(
                        next="another build can be used with runtime_python"
                    )
                ]
            )
        if task.check == "generated" and self.options.examples == 0:
            return Outcome(skipped="no generated inputs: examples=0")
        if task.check == "state" and not (self.reference.is_stateful or self._rollouts):
            return Outcome(skipped="the model changes no state and no input")
        if task.check == "modes" and self.options.modes != MODES:
            return Outcome(skipped="comparing the modes needs both real and fake")
        return self._check_by_running(task, task.provider)

    def _check_by_running(self, task: Task, provider: Provider) -> Outcome:
        file = self._file(task.mode)
        runs = self._run(file, provider, task.mode)
        if unused := check_share(provider.name, runs.share):
            return unused
        if task.check == "generated":
            self._explored.add(task)
            outcome = self._check_generated(file, provider, runs)
        elif task.check == "modes":
            real = self._file("real")
            replays = self._run(real, provider).replays, runs.replays
            outcome = check_modes((real.schema, file.schema), replays, self.tolerance_of)
        else:
            check = self._check_outputs if task.check == "outputs" else self._check_state
            outcome = check(file, runs)
            if provider.name != CPU.name:
                outcome = compare_with_cpu(outcome, check(file, self._run(file, CPU)))
        return replace(outcome, provider_share=runs.share)

    def _check_outputs(self, file: Artifact, runs: _Runs) -> Outcome:
        is_ours = self.options.onnx is None
        outcome = check_outputs(
            self.reference, file.schema, runs.replays, self.tolerance_of, is_ours
        )
        if outcome.similarity:
            state_the_measure(outcome, self.precision, self.options.thresholds)
        if runs.rows is not None:
            outcome.join(runs.rows)
        return outcome

    def _check_state(self, file: Artifact, runs: _Runs) -> Outcome:
        outcome = Outcome()
        if self.reference.is_stateful:
            outcome = check_state(self.reference, file.schema, runs.replays, self.tolerance_of)
        if self._rollouts and not any(f.severity == "error" for f in outcome.findings):
            outcome.join(
                check_feedback(self.reference, file.schema, runs.rolled, self.tolerance_of)
            )
        return outcome

    def _check_generated(self, file: Artifact, provider: Provider, runs: _Runs) -> Outcome:
        if runs.explored is None:
            return Outcome(skipped="the file does not load")
        outcome = check_generated(self.reference, file.schema, runs.explored)
        errors = [failure for failure in runs.explored.failures if not failure.extreme]
        if self.precision == "quantized":
            by_size = {
                finding for finding, seen in outcome.evidence.items() if seen.is_gross_by_size
            }
            outcome.findings = [f if f in by_size else unpromised(f) for f in outcome.findings]
        if provider.name == CPU.name or not errors:
            return outcome
        on_cpu = SearchResult()
        options = self.options
        with (
            suppress(FaultError),
            open_session(options.worker, file.path, CPU, options.timeout) as session,
        ):
            for failure in errors:
                done = self._replay(session, file, failure.run.trial)
                found, _ = differences(done, self.tolerance_of)
                on_cpu.compared += 1
                on_cpu.failures += [Failure(done, difference, None) for difference in found]
        return compare_with_cpu(outcome, check_generated(self.reference, file.schema, on_cpu))

    def export(self, mode: str) -> Exported:
        if mode not in self._exports:
            step("reading the file" if self.options.onnx else "exporting")
            if self.options.onnx is not None:
                exported = adopt(self.reference, self.options.onnx, hints=self._hints)
            else:
                make = partial(produce, self.reference, self.options.settings, mode)
                exported = self._obtain(mode, make)
            if self.options.graph_pass is not None and self._folder is not None:
                step("applying the pass")
                path = self._folder / f"{mode}-after-the-pass.onnx"
                exported = through(self.options.graph_pass, self.reference, exported, path)
            self._exports[mode] = exported
        return self._exports[mode]

    def _file(self, mode: str) -> Artifact:
        exported = self.export(mode)
        if exported.artifact is None:
            raise UnsupportedError(exported.skipped or "the export check failed")
        return exported.artifact

    def _weight_map(self, file: Artifact) -> WeightMap:
        if file.path not in self._weight_maps:
            weights, behaviour = self.reference.model.weights, self.reference.behaviour
            graph = load_graph(file.path)
            self._weight_maps[file.path] = map_weights(graph, file.schema, weights, behaviour)
        return self._weight_maps[file.path]

    def _run(self, file: Artifact, provider: Provider, mode: str | None = None) -> _Runs:
        """One session serves every check. Inputs are generated only for a task's own `mode`."""
        step("running the file")
        options = self.options
        explores = mode is not None and "generated" in options.checks and options.examples != 0
        earlier = self._runs.get((file.path, provider))
        if earlier is None or (explores and earlier.explored is None and earlier.share):
            trials = self.reference.trials
            # Loading a file and reading the size guards each keep only one core busy.
            prepare = (lambda: self.reference.boundaries) if explores else None
            try:
                with open_session(
                    options.worker, file.path, provider, options.timeout, while_loading=prepare
                ) as session:
                    runs = self._on_given_inputs(session, file)
                    if explores and runs.share != 0:
                        step("trying generated inputs")
                        explored = search(
                            self.reference,
                            file.schema,
                            session,
                            runs.replays,
                            self.tolerance_of,
                            Budget(options.examples, options.seconds),
                            self._variant(mode, provider),
                        )
                        runs = replace(runs, explored=explored)
            except FaultError as fault:
                failure = fault.finding
                runs = _Runs([FileRun(trial, failure=failure) for trial in trials])
            self._runs[file.path, provider] = runs
        return self._runs[file.path, provider]

    def _on_given_inputs(self, session: Session, file: Artifact) -> _Runs:
        replays = [self._replay(session, file, trial) for trial in self.reference.trials]
        share, rows = session.provider_share(), None
        rolled = [self._replay(session, file, rollout) for rollout in self._rollouts]
        if self.precision != "full" and "outputs" in self.options.checks:
            measure = self.tolerance_of, self.precision
            rows = check_rows(self.reference, file.schema, session, replays, *measure)
        return _Runs(replays, share, rolled=rolled, rows=rows)

    def _variant(self, mode: str | None, provider: Provider) -> str | None:
        settings = self.options.settings
        parts = exporter_name(self.options), settings.opset, settings.lift, mode, provider
        return " ".join(map(str, parts)) if self._remembers else None

    def _replay(self, session: Session, file: Artifact, trial: Trial) -> FileRun:
        reference = self.reference
        done = run_file(session, file.schema, reference.model, trial)
        if not trial.is_calibrated and self._needs_noise(done):
            done = replace(done, trial=without_omitted(reference.calibrated(trial), file.schema))
        measured = [
            {key: value for key, value in step.items() if self.tolerance_of(key) is None}
            for step in done.steps
        ]
        return replace(done, trial=reference.reconsider(done.trial, measured, reference.runner()))

    def _needs_noise(self, done: FileRun) -> bool:
        """Not if the file is right without it, and is compared with nothing but the model."""
        has_twin = "modes" in self.options.checks and self.options.modes == MODES
        if has_twin or self.precision != "full" or done.frozen:
            return True
        return bool(differences(done, self.tolerance_of)[0])
