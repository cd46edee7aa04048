"""Exporting a case, running the file, and putting the outcomes of the checks in a report."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from harness import artifact
from harness.align.replay import Replay, replay
from harness.artifact import Artifact
from harness.case import Case
from harness.checks.modes import check_modes
from harness.checks.outcome import Outcome, message
from harness.checks.outputs import check_outputs
from harness.checks.providers import check_share, compare_with_cpu
from harness.checks.state import check_state
from harness.checks.weights import check_names, check_ties
from harness.errors import FaultError, UnsupportedError
from harness.exporters.dispatch import check_present
from harness.exporters.settings import MODES
from harness.exporting import Exported, adopt, produce
from harness.findings import Finding
from harness.known import mark_known
from harness.options import Options, fixed_tolerances
from harness.reference.trials import Reference
from harness.report import Check, Report, Result, environment
from harness.runtime.providers import CPU, Provider
from harness.runtime.session import open_session, why_unavailable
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
        self._exports: dict[str, Exported] = {}
        self._weight_maps: dict[Path, WeightMap] = {}
        self._runs: dict[tuple[Path, Provider], _Runs] = {}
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
        if task.check == "generated":
            why = "examples=0" if self._options.examples == 0 else "this release generates none"
            return Outcome(skipped=f"no generated inputs: {why}")
        if task.check == "state" and not self._reference.is_stateful:
            return Outcome(skipped="the model changes no state and no input")
        if task.check == "modes" and self._options.modes != MODES:
            return Outcome(skipped="comparing the modes needs both real and fake")
        return self._check_by_running(task, task.provider)

    def _check_by_running(self, task: _Task, provider: Provider) -> Outcome:
        file = self._file(task.mode)
        runs = self._run(file, provider)
        if unused := check_share(provider.name, runs.share):
            return unused
        if task.check == "modes":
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

    def _export(self, mode: str) -> Exported:
        if mode not in self._exports:
            if self._options.onnx is not None:
                self._exports[mode] = adopt(self._reference, self._options.onnx)
            else:
                make = partial(produce, self._reference, self._options.settings, mode)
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

    def _run(self, file: Artifact, provider: Provider) -> _Runs:
        if (file.path, provider) not in self._runs:
            model, trials, options = self._reference.model, self._reference.trials, self._options
            try:
                with open_session(options.worker, file.path, provider, options.timeout) as session:
                    replays = [replay(session, file.schema, model, trial) for trial in trials]
                    runs = _Runs(replays, session.provider_share())
            except FaultError as fault:
                runs = _Runs([Replay(trial, failure=fault.finding) for trial in trials])
            self._runs[file.path, provider] = runs
        return self._runs[file.path, provider]


def _result(case: Case, options: Options, task: _Task, outcome: Outcome) -> Result:
    findings = outcome.findings
    if options.strict:
        findings = [replace(finding, severity="error") for finding in findings]
    result = Result(
        case=case.name,
        exporter="file" if options.onnx else options.settings.exporter_name,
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
    )
    return mark_known(result, options.known_faults)
