"""`verify`: export a case, run the file, and put the checks' outcomes in a report."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from harness import artifact
from harness.align.replay import Replay, replay
from harness.artifact import Artifact
from harness.case import Case
from harness.checks.modes import check_modes
from harness.checks.outcome import Outcome
from harness.checks.outputs import check_outputs
from harness.checks.state import check_state
from harness.checks.weights import check_names, check_ties
from harness.errors import FaultError
from harness.exporters.settings import MODES, ExportFunction
from harness.exporting import Exported, adopt, produce
from harness.files import PathLike
from harness.findings import Finding
from harness.known import mark_known
from harness.options import Bound, Options, check_case, fixed_tolerances, parse_options
from harness.reference.trials import Reference
from harness.report import Check, Report, Result, environment
from harness.runtime.providers import Provider
from harness.runtime.session import open_session, why_unavailable
from harness.weights.account import WeightMap, map_weights

Produce = Callable[[Path], Exported]
Obtain = Callable[[str, Produce], Exported]

_FILE_CHECKS: tuple[Check, ...] = ("names", "ties")
_RUN_CHECKS: tuple[Check, ...] = ("outputs", "state", "generated")


def verify(
    case: Case,
    exporter: str | ExportFunction = "dynamo",
    modes: Sequence[str] = ("real",),
    providers: Sequence[str] | None = None,
    opset: int | None = None,
    lift: str | None = None,
    export_options: Mapping[str, Any] | None = None,
    onnx: PathLike | Artifact | None = None,
    examples: int | None = None,
    seed: int = 0,
    strict: bool = False,
    *,
    checks: Sequence[str] | None = None,
    rtol: Bound = None,
    atol: Bound = None,
    timeout: float = 300.0,
    known_faults: PathLike | None = None,
) -> Report:
    """Export `case`, or take the file `onnx`, and compare it with the eager model.

    docs/api.md describes each option. A defect of the export is a finding in the report.

    Raises:
        UsageError: For a bad argument or a case that cannot be judged, before any export starts.
    """
    check_case(case)
    options = parse_options(
        exporter=exporter,
        modes=modes,
        providers=providers,
        opset=opset,
        lift=lift,
        export_options=export_options,
        onnx=onnx,
        examples=examples,
        seed=seed,
        strict=strict,
        checks=checks,
        rtol=rtol,
        atol=atol,
        timeout=timeout,
        known_faults=known_faults,
    )
    return judge(Reference(case, options.seed), options)


def judge(reference: Reference, options: Options, obtain: Obtain | None = None) -> Report:
    """`obtain(mode, produce)` may answer with an export that was made earlier."""
    with tempfile.TemporaryDirectory(prefix="onnx-parity-") as folder:

        def afresh(mode: str, make: Produce) -> Exported:
            Path(folder, mode).mkdir()
            return make(Path(folder, mode, "model.onnx"))

        results = tuple(_Verification(reference, options, obtain or afresh).results())
    return Report(results, environment(options.seed))


class _Verification:
    """Does each piece of work when a selected check first needs it, and only once."""

    def __init__(self, reference: Reference, options: Options, obtain: Obtain) -> None:
        self._reference, self._options, self._obtain = reference, options, obtain
        self._tolerance_of = fixed_tolerances(options, reference).get
        self._exports: dict[str, Exported] = {}
        self._weight_maps: dict[Path, WeightMap] = {}
        self._replays: dict[tuple[Path, Provider], list[Replay]] = {}

    def results(self) -> list[Result]:
        options, results = self._options, []
        for mode in options.modes:
            if "export" in options.checks:
                self._export(mode)
            for provider in options.providers:
                for check in _selected(_RUN_CHECKS, options):
                    outcome = self._run_check(check, mode, provider)
                    results.append(self._result(mode, provider, check, outcome))
            for check in _selected(_FILE_CHECKS, options):
                results.append(self._result(mode, None, check, self._file_check(check, mode)))
        for provider in options.providers if "modes" in options.checks else ():
            outcome = self._modes_check(provider)
            results.append(self._result(options.modes[-1], provider, "modes", outcome))
        # Whichever checks were selected, a failed export must not pass for a skip.
        exports = [
            self._result(mode, None, "export", Outcome([*e.findings], e.skipped, [*e.notes]))
            for mode, e in self._exports.items()
            if "export" in options.checks or e.findings
        ]
        return exports + results

    def _export(self, mode: str) -> Exported:
        if mode not in self._exports:
            if self._options.onnx is not None:
                self._exports[mode] = adopt(self._reference, self._options.onnx)
            else:
                make = partial(produce, self._reference, self._options.settings, mode)
                self._exports[mode] = self._obtain(mode, make)
        return self._exports[mode]

    def _file_check(self, check: Check, mode: str) -> Outcome:
        file = self._export(mode).artifact
        if file is None:
            return self._no_file(mode)
        if file.path not in self._weight_maps:
            weights, read = self._reference.model.weights, self._reference.behaviour.read
            self._weight_maps[file.path] = map_weights(
                artifact.load(file.path), file.schema, weights, read
            )
        return (check_names if check == "names" else check_ties)(self._weight_maps[file.path])

    def _run_check(self, check: Check, mode: str, provider: Provider) -> Outcome:
        if unusable := _unusable(provider):
            return unusable if check == self._first_to_run() else _as_skip(unusable)
        if check == "generated":
            why = "examples=0" if self._options.examples == 0 else "this release generates none"
            return Outcome(skipped=f"no generated inputs: {why}")
        if check == "state" and not self._reference.is_stateful:
            return Outcome(skipped="the model changes no state and no input")
        file = self._export(mode).artifact
        if file is None:
            return self._no_file(mode)
        run = check_outputs if check == "outputs" else check_state
        return run(self._reference, file.schema, self._replay(file, provider), self._tolerance_of)

    def _modes_check(self, provider: Provider) -> Outcome:
        if unusable := _unusable(provider):
            return unusable if self._first_to_run() == "modes" else _as_skip(unusable)
        if self._options.modes != MODES:
            return Outcome(skipped="comparing the modes needs both real and fake")
        real, fake = (self._export(mode).artifact for mode in MODES)
        if real is None or fake is None:
            return self._no_file("real" if real is None else "fake")
        replays = self._replay(real, provider), self._replay(fake, provider)
        return check_modes((real.schema, fake.schema), replays, self._tolerance_of)

    def _first_to_run(self) -> Check:
        """A provider that does not work is one error, on the first check that needs it."""
        return next(_selected((*_RUN_CHECKS, "modes"), self._options))

    def _no_file(self, mode: str) -> Outcome:
        return Outcome(skipped=self._export(mode).skipped or "the export check failed")

    def _replay(self, file: Artifact, provider: Provider) -> list[Replay]:
        if (file.path, provider) not in self._replays:
            model, trials = self._reference.model, self._reference.trials
            try:
                with open_session(file.path, provider, self._options.timeout) as session:
                    replays = [replay(session, file.schema, model, trial) for trial in trials]
            except FaultError as fault:
                replays = [Replay(trial, failure=fault.finding) for trial in trials]
            self._replays[file.path, provider] = replays
        return self._replays[file.path, provider]

    def _result(
        self, mode: str, provider: Provider | None, check: Check, outcome: Outcome
    ) -> Result:
        options, findings = self._options, outcome.findings
        if options.strict:
            findings = [replace(finding, severity="error") for finding in findings]
        result = Result(
            case=self._reference.model.case.name,
            exporter="file" if options.onnx else options.settings.exporter_name,
            mode=mode,
            provider=provider.name if provider else None,
            check=check,
            status="skipped" if outcome.skipped else "passed",
            reason=outcome.skipped or "; ".join(dict.fromkeys(outcome.notes)) or None,
            findings=tuple(findings),
            lift=options.settings.lift,
            opset=options.settings.opset,
            margin=outcome.margin,
            weights=outcome.weights,
        )
        return mark_known(result, options.known_faults)


def _selected(checks: tuple[Check, ...], options: Options) -> Iterator[Check]:
    return (check for check in checks if check in options.checks)


def _unusable(provider: Provider) -> Outcome | None:
    reason = why_unavailable(provider.name)
    if reason is None:
        return None
    if provider.required:
        return Outcome([Finding("provider", provider.name, reason)])
    return Outcome(skipped=reason)


def _as_skip(outcome: Outcome) -> Outcome:
    return Outcome(skipped=outcome.skipped or outcome.findings[0].message)
