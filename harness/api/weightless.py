"""Checking a fake export's schema, names and ties, with no weights on either side."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness.artifact.file import Record
from harness.artifact.storage.reading import load_graph
from harness.artifact.validity import check_ports
from harness.artifact.weights.account import map_inputs
from harness.checks.options import Options
from harness.checks.outcome import Outcome
from harness.checks.tasks import Task, result_of
from harness.checks.weights import check_names, check_recorded_ties, check_ties
from harness.core.errors import UnsupportedError, UsageError
from harness.core.findings import CheckName
from harness.exporters.producers import prepare, produce_weightless
from harness.model.case import Case
from harness.report.results import Report, environment

_CHECKS: Sequence[CheckName] = ("export", "outputs", "state", "generated", "names", "ties", "modes")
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


def _outcomes(case: Case, options: Options) -> dict[CheckName, Outcome]:
    given = options.onnx
    if given is not None and not Record.read_from(load_graph(given)).pending:
        raise UsageError(
            f"weights=False is for a fake export that waits for its weights, and {given} is none."
        )
    model, behaviour = prepare(case, None if given else options.settings, "fake")
    with tempfile.TemporaryDirectory(prefix="onnx-parity-") as folder:
        path = given or Path(folder, "model.onnx")
        exported = produce_weightless(model, behaviour, options.settings, path, bool(given))
        outcomes: dict[CheckName, Outcome] = {
            "export": Outcome([*exported.findings], notes=[*exported.notes])
        }
        if exported.artifact is None:
            return dict.fromkeys(_CHECKS, Outcome(skipped="the export check failed")) | outcomes
        graph, schema = load_graph(path), exported.artifact.schema
    outcomes["export"].findings += check_ports(schema, behaviour)
    weights = map_inputs(graph, schema, model.weights, behaviour)
    outcomes["names"], outcomes["ties"] = check_names(weights), check_ties(weights)
    outcomes["ties"].findings += check_recorded_ties(weights, Record.read_from(graph))
    return outcomes
