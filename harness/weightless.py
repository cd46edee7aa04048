"""Checking a fake export's schema, names and ties, with no weights on either side."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness import artifact
from harness.case import Case
from harness.checks.export import check_ports
from harness.checks.outcome import Outcome
from harness.checks.weights import check_names, check_recorded_ties, check_ties
from harness.errors import UnsupportedError, UsageError
from harness.options import Options
from harness.producing import prepare, produce_weightless
from harness.report import Check, Report, environment
from harness.tasks import Task, result_of
from harness.weights.account import map_inputs

_CHECKS: Sequence[Check] = ("export", "outputs", "state", "generated", "names", "ties", "modes")
_NOT_RUN = Outcome(skipped="weights=False: the file was not run")


def judge_without_weights(case: Case, options: Options) -> Report:
    try:
        outcomes = _outcomes(case, options)
    except UnsupportedError as reason:
        outcomes = {check: Outcome(skipped=str(reason)) for check in _CHECKS}
    results = (
        result_of(case.name, options, Task("fake", None, check), outcomes.get(check, _NOT_RUN))
        for check in _CHECKS
        if check in options.checks or (check == "export" and outcomes[check].findings)
    )
    return Report(tuple(results), environment(options.seed, options.worker.versions()))


def _outcomes(case: Case, options: Options) -> dict[Check, Outcome]:
    given = options.onnx
    if given is not None and not artifact.Record.read_from(artifact.load(given)).pending:
        raise UsageError(
            f"weights=False is for a fake export that waits for its weights, and {given} is none."
        )
    model, behaviour = prepare(case, None if given else options.settings, "fake")
    with tempfile.TemporaryDirectory(prefix="onnx-parity-") as folder:
        path = given or Path(folder, "model.onnx")
        exported = produce_weightless(model, behaviour, options.settings, path, bool(given))
        outcomes: dict[Check, Outcome] = {
            "export": Outcome([*exported.findings], notes=[*exported.notes])
        }
        if exported.artifact is None:
            return dict.fromkeys(_CHECKS, Outcome(skipped="the export check failed")) | outcomes
        graph, schema = artifact.load(path), exported.artifact.schema
    outcomes["export"].findings += check_ports(schema, behaviour)
    weights = map_inputs(graph, schema, model.weights, behaviour)
    outcomes["names"], outcomes["ties"] = check_names(weights), check_ties(weights)
    outcomes["ties"].findings += check_recorded_ties(weights, artifact.Record.read_from(graph))
    return outcomes
