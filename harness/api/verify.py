"""`verify`: the entry point."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from harness.api.options import check_case
from harness.api.pipeline import judge
from harness.api.weightless import judge_without_weights
from harness.artifact.file import Artifact
from harness.checks.options import Bound, Options, parse_options
from harness.checks.outcome import Outcome
from harness.checks.parts import Identities, check_repeats, identities
from harness.checks.tasks import Task, result_of
from harness.core.errors import UsageError
from harness.core.files import PathLike
from harness.exporters.graph_pass import GraphPass
from harness.exporters.settings import ExportFunction
from harness.model.case import Case
from harness.model.loading import load
from harness.model.parts import Parts, files_of, parse_parts
from harness.report.results import Report, Result


def verify(
    case: Case | Parts,
    exporter: str | ExportFunction = "dynamo",
    modes: Sequence[str] = ("real",),
    providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
    opset: int | None = None,
    lift: str | None = None,
    export_options: Mapping[str, Any] | None = None,
    onnx: PathLike | Artifact | Mapping[str, PathLike | Artifact] | None = None,
    examples: int | None = None,
    seed: int = 0,
    strict: bool = False,
    *,
    checks: Sequence[str] | None = None,
    rtol: Bound = None,
    atol: Bound = None,
    timeout: float = 300.0,
    known_faults: PathLike | Sequence[PathLike] | None = None,
    runtime_python: PathLike | None = None,
    seconds: float | None = None,
    diagnose: bool | float = True,
    bundles: PathLike | None = None,
    weights: bool = True,
    bind: Mapping[str, str] | None = None,
    precision: str | None = None,
    thresholds: Mapping[str, float] | None = None,
    graph_pass: GraphPass | None = None,
) -> Report:
    """Export `case`, or take the file `onnx`, and compare it with the eager model.

    docs/api.md describes each option. A defect of the export is a finding in the report.
    A dict of cases is one model in parts, whose `onnx` is their folder.

    Raises:
        UsageError: For a bad argument or a case that cannot be judged, before any export starts.
    """
    if not isinstance(weights, bool):
        raise UsageError("weights must be True or False. A checkpoint goes to export.")
    if not weights and (bind or graph_pass or precision):
        raise UsageError("weights=False runs no file: bind, graph_pass and precision do not apply.")
    if not weights and onnx is not None and modes in ("fake", ("fake",), ["fake"]):
        modes = ("real",)  # which is what any finished file is filed under
    parse = partial(
        parse_options,
        exporter=exporter,
        modes=modes,
        providers=providers,
        opset=opset,
        lift=lift,
        export_options=export_options,
        examples=examples,
        seed=seed,
        strict=strict,
        checks=checks,
        rtol=rtol,
        atol=atol,
        timeout=timeout,
        known_faults=known_faults,
        runtime_python=runtime_python,
        seconds=seconds,
        diagnose=diagnose,
        bundles=bundles,
        bind=bind,
        precision=precision,
        thresholds=thresholds,
        graph_pass=graph_pass,
    )
    if not isinstance(case, Mapping):
        check_case(case)
        return _judge(case, parse(onnx=case.fitted_to if onnx is None else onnx), weights)
    if bind:
        raise UsageError("bind is for one file. Verify each part on its own.")
    parts = parse_parts(case)
    options = {
        name: parse(onnx=file or parts[name].fitted_to)
        for name, file in files_of(parts, onnx).items()
    }
    reports = {name: _judge(part, options[name], weights) for name, part in parts.items()}
    results = [result for report in reports.values() for result in report.results]
    first = next(iter(parts))
    results += _across_parts(parts, reports, options[first], weights)
    return Report(tuple(results), reports[first].environment)


def _judge(case: Case, options: Options, has_weights: bool) -> Report:
    if has_weights:
        return judge(case, options)
    if len(options.modes) > 1:
        raise UsageError("weights=False checks a fake export alone, so real mode does not apply.")
    return judge_without_weights(case, options)


def _across_parts(
    parts: Parts, reports: Mapping[str, Report], options: Options, has_weights: bool
) -> Iterator[Result]:
    """For each mode, a `ties` result that counts the weights which several parts store."""
    ties = {
        (r.case, r.mode): r for rep in reports.values() for r in rep.results if r.check == "ties"
    }
    known: dict[str, Identities] = {}
    for mode in dict.fromkeys(mode for _, mode in ties):
        counted = [name for name in parts if ties[name, mode].weights]
        if not has_weights:
            outcome = Outcome(skipped="weights=False: the files store no weights")
        elif len(counted) < 2:
            outcome = Outcome(skipped="fewer than two parts have a file with weights")
        else:
            known |= {name: identities(load(parts[name])) for name in counted if name not in known}
            outcome = check_repeats({n: (known[n], ties[n, mode].weights) for n in counted})
        yield result_of("+".join(parts), options, Task(mode, None, "ties"), outcome)
