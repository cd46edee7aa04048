"""Exporting a case, running the file, and putting the outcomes of the checks in a report."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from harness import artifact
from harness.align.replay import Replay, replay
from harness.artifact import Artifact
from harness.case import Case
from harness.checks.generated import Exploration, Failure, check_generated, differences
from harness.checks.modes import check_modes
from harness.checks.outcome import Outcome, message
from harness.checks.outputs import check_outputs
from harness.checks.providers import check_share, compare_with_cpu
from harness.checks.state import check_state
from harness.checks.weights import check_names, check_ties
from harness.compat.reuse import reused_setup
from harness.errors import FaultError, UnsupportedError
from harness.explore import Budget, explore
from harness.exporters.dispatch import check_present
from harness.exporters.settings import MODES
from harness.exporting import Exported, adopt, produce
from harness.findings import Finding
from harness.generate.profile import profiles_of
from harness.known import mark_known
from harness.model.isolation import one_thread
from harness.options import Options, fixed_tolerances
from harness.reference.trials import Reference, Trial
from harness.report import Check, Report, Result, environment
from harness.runtime.providers import CPU, Provider
from harness.runtime.session import Session, open_session, why_unavailable
from harness.weights.account import WeightMap, map_weights

Produce = Callable[[Path], Exported]
Obtain = Callable[[str, Produce], Exported]
Prepare = Callable[[], tuple[Reference, Obtain]]

_FILE_CHECKS: tuple[Check, ...] = ("names", "ties")
_RUN_CHECKS: tuple[Check, ...] = ("outputs", "state", "generated")


@dataclass(frozen=True)
class _Task:
    mode: str
    provider: Provider | None
    check: Check


@dataclass(frozen=True)
class _Runs:
    """A file on one provider, on every trial."""

    replays: list[Replay]
    share: float | None = None
    explored: Exploration | None = None


def judge(case: Case, options: Options, prepare: Prepare | None = None) -> Report:
    """`prepare` may bring a reference, and exports, that were made earlier."""
    with tempfile.TemporaryDirectory(prefix="onnx-parity-") as folder:

        def afresh(mode: str, make: Produce) -> Exported:
            Path(folder, mode).mkdir()
            return make(Path(folder, mode, "model.onnx"))

        try:
            if options.onnx is None:
                check_present(options.settings)
            reference, obtain = prepare() if prepare else (Reference(case, options.seed), afresh)
        except UnsupportedError as reason:
            outcomes = {task: Outcome(skipped=str(reason)) for task in _tasks(options)}
        else:
            with one_thread(not reference.behaviour.work.is_heavy):
                outcomes = _Verification(reference, options, obtain).outcomes()
    results = tuple(_result(case, options, task, outcome) for task, outcome in outcomes.items())
    return Report(results, environment(options.seed, options.worker.versions()))


def _tasks(options: Options) -> list[_Task]:
    tasks = []
    for mode in options.modes:
        tasks.append(_Task(mode, None, "export"))
        tasks += [_Task(mode, p, check) for p in options.providers for check in _RUN_CHECKS]
        tasks += [_Task(mode, None, check) for check in _FILE_CHECKS]
    tasks += [_Task(options.modes[-1], provider, "modes") for provider in options.providers]
    return [task for task in tasks if task.check in options.checks]


class _Verification:
    """Does each piece of work when a selected check first needs it, and only once."""

    def __init__(self, reference: Reference, options: Options, obtain: Obtain) -> None:
        self._reference, self._options, self._obtain = reference, options, obtain
        self._tolerance_of = fixed_tolerances(options, reference).get
        if reference.model.case.domains:
            profiles_of(reference)  # refuses a bad domain before any export starts
        self._exports: dict[str, Exported] = {}
        self._weight_maps: dict[Path, WeightMap] = {}
        self._runs: dict[tuple[Path, Provider], _Runs] = {}
        self._explored: set[_Task] = set()
        self._reported: set[tuple[str, Provider]] = set()

    def outcomes(self) -> dict[_Task, Outcome]:
        outcomes = {}
        for task in _tasks(self._options):
            try:
                outcomes[task] = self._check(task)
            except UnsupportedError as reason:
                outcomes[task] = Outcome(skipped=str(reason))
        # Whichever checks were selected, a failed export must not pass for a skip.
        failed = [_Task(mode, None, "export") for mode, e in self._exports.items() if e.findings]
        # Nor must a fault on the given inputs, which the `generated` check leaves to this one.
        for task in [task for task in outcomes if task.check == "generated"]:
            given = replace(task, check="outputs")
            if given not in outcomes and task in self._explored:
                outcome = self._check(given)
                if any(finding.severity == "error" for finding in outcome.findings):
                    outcomes[given] = outcome
        return {task: self._check(task) for task in failed} | outcomes

    def _check(self, task: _Task) -> Outcome:
        """Raises UnsupportedError with the reason for a skip."""
        if task.check == "export":
            exported = self._export(task.mode)
            return Outcome([*exported.findings], exported.skipped, [*exported.notes])
        if task.provider is None:
            weights = self._weight_map(self._file(task.mode))
            return check_names(weights) if task.check == "names" else check_ties(weights)
        if reason := why_unavailable(self._options.worker, task.provider):
            # One error, on the first check that needs the provider.
            if not task.provider.required or (task.mode, task.provider) in self._reported:
                return Outcome(skipped=reason)
            self._reported.add((task.mode, task.provider))
            text = message(reason, next="another build can be used with runtime_python")
            return Outcome([Finding("provider", task.provider.name, text)])
        if task.check == "generated" and self._options.examples == 0:
            return Outcome(skipped="no generated inputs: examples=0")
        if task.check == "state" and not self._reference.is_stateful:
            return Outcome(skipped="the model changes no state and no input")
        if task.check == "modes" and self._options.modes != MODES:
            return Outcome(skipped="comparing the modes needs both real and fake")
        return self._check_by_running(task, task.provider)

    def _check_by_running(self, task: _Task, provider: Provider) -> Outcome:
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
            outcome = check_modes((real.schema, file.schema), replays, self._tolerance_of)
        else:
            check = check_outputs if task.check == "outputs" else check_state
            outcome = check(self._reference, file.schema, runs.replays, self._tolerance_of)
            if provider.name != CPU.name:
                on_cpu = self._run(file, CPU).replays
                baseline = check(self._reference, file.schema, on_cpu, self._tolerance_of)
                outcome = compare_with_cpu(outcome, baseline)
        return replace(outcome, provider_share=runs.share)

    def _check_generated(self, file: Artifact, provider: Provider, runs: _Runs) -> Outcome:
        if runs.explored is None:
            return Outcome(skipped="the file does not load")
        outcome = check_generated(self._reference, file.schema, runs.explored)
        errors = [failure for failure in runs.explored.failures if not failure.extreme]
        if provider.name == CPU.name or not errors:
            return outcome
        on_cpu = Exploration()
        options = self._options
        with (
            suppress(FaultError),
            open_session(options.worker, file.path, CPU, options.timeout) as session,
        ):
            for failure in errors:
                done = self._replay(session, file, failure.replay.trial)
                found, _ = differences(done, self._tolerance_of)
                on_cpu.compared += 1
                on_cpu.failures += [Failure(done, difference, None) for difference in found]
        return compare_with_cpu(outcome, check_generated(self._reference, file.schema, on_cpu))

    def _export(self, mode: str) -> Exported:
        if mode not in self._exports:
            if self._options.onnx is not None:
                self._exports[mode] = adopt(self._reference, self._options.onnx)
            else:
                make = partial(produce, self._reference, self._options.settings, mode)
                with reused_setup():
                    self._exports[mode] = self._obtain(mode, make)
        return self._exports[mode]

    def _file(self, mode: str) -> Artifact:
        exported = self._export(mode)
        if exported.artifact is None:
            raise UnsupportedError(exported.skipped or "the export check failed")
        return exported.artifact

    def _weight_map(self, file: Artifact) -> WeightMap:
        if file.path not in self._weight_maps:
            weights, behaviour = self._reference.model.weights, self._reference.behaviour
            graph = artifact.load(file.path)
            self._weight_maps[file.path] = map_weights(graph, file.schema, weights, behaviour)
        return self._weight_maps[file.path]

    def _run(self, file: Artifact, provider: Provider, mode: str | None = None) -> _Runs:
        """One session serves every check. Inputs are generated only for a task's own `mode`."""
        options, trials = self._options, self._reference.trials
        explores = mode is not None and "generated" in options.checks and options.examples != 0
        earlier = self._runs.get((file.path, provider))
        if earlier is None or (explores and earlier.explored is None and earlier.share):
            try:
                with open_session(options.worker, file.path, provider, options.timeout) as session:
                    replays = [self._replay(session, file, trial) for trial in trials]
                    runs = _Runs(replays, session.provider_share())
                    if explores and runs.share != 0:
                        explored = explore(
                            self._reference,
                            file.schema,
                            session,
                            replays,
                            self._tolerance_of,
                            Budget(options.examples, options.seconds),
                            f"{_exporter_name(options)} {options.settings.opset} {mode} {provider}",
                        )
                        runs = replace(runs, explored=explored)
            except FaultError as fault:
                runs = _Runs([Replay(trial, failure=fault.finding) for trial in trials])
            self._runs[file.path, provider] = runs
        return self._runs[file.path, provider]

    def _replay(self, session: Session, file: Artifact, trial: Trial) -> Replay:
        reference = self._reference
        done = replay(session, file.schema, reference.model, trial)
        measured = [
            {key: value for key, value in step.items() if self._tolerance_of(key) is None}
            for step in done.steps
        ]
        return replace(done, trial=reference.reconsider(trial, measured, reference.runner()))


def _exporter_name(options: Options) -> str:
    return "file" if options.onnx else options.settings.exporter_name


def _result(case: Case, options: Options, task: _Task, outcome: Outcome) -> Result:
    findings = outcome.findings
    if options.strict:
        findings = [replace(finding, severity="error") for finding in findings]
    result = Result(
        case=case.name,
        exporter=_exporter_name(options),
        mode=task.mode,
        provider=task.provider.name if task.provider else None,
        check=task.check,
        status="skipped" if outcome.skipped else "passed",
        reason=outcome.skipped or "; ".join(dict.fromkeys(outcome.notes)) or None,
        findings=tuple(findings),
        lift=options.settings.lift,
        opset=options.settings.opset,
        provider_options=task.provider.options_text if task.provider else None,
        provider_share=outcome.provider_share,
        margin=outcome.margin,
        weights=outcome.weights,
        examples=outcome.examples,
        discarded=outcome.discarded,
        excused=outcome.excused,
    )
    return mark_known(result, options.known_faults)
