"""`verify`: the entry point."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness.artifact import Artifact
from harness.case import Case
from harness.exporters.settings import ExportFunction
from harness.files import PathLike
from harness.options import Bound, check_case, parse_options
from harness.report import Report
from harness.verification import judge


def verify(
    case: Case,
    exporter: str | ExportFunction = "dynamo",
    modes: Sequence[str] = ("real",),
    providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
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
    runtime_python: PathLike | None = None,
    seconds: float | None = None,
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
        runtime_python=runtime_python,
        seconds=seconds,
    )
    return judge(case, options)
