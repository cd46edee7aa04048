"""`verify`: the entry point."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from harness.api import pipeline
from harness.api.isolating import in_the_child, noted
from harness.api.options import check_case, job_for
from harness.api.recipes import run_case
from harness.api.supervisor import wants_a_child
from harness.artifact.file import Artifact
from harness.checks.outcome import Outcome
from harness.checks.parts import Identities, check_repeats, identities
from harness.checks.tasks import Task
from harness.core.errors import UsageError
from harness.core.files import PathLike
from harness.core.job import OPTIONS, Bound, Job
from harness.core.progress import step
from harness.core.threads import one_at_a_time
from harness.exporters.function import ExportFunction
from harness.exporters.graph_pass import GraphPass
from harness.model.case import Case
from harness.model.loading import load
from harness.model.parts import Parts, files_of, parse_parts
from harness.report.results import Report, Result
from harness.runtime.registry import runtime_of


@one_at_a_time()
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
    isolate: bool | None = None,
    memory: float | None = None,
    recipe: PathLike | None = None,
    metric: Callable[[list[dict[str, Any]]], float] | None = None,
    max_drop: float | None = None,
    max_rise: float | None = None,
    custom_ops: PathLike | Sequence[PathLike] | None = None,
    session_options: Mapping[str, Any] | None = None,
) -> Report:
    """Export `case`, or take the file `onnx`, and compare it with the eager model.

    Args:
        case: A Case, or a dict of them by name: one model in parts.
        exporter: "dynamo", "torchscript", "legacy", or a function `(model, args, kwargs, path)`.
        modes: "real", "fake" or both: the tensors to export from.
        providers: Names or (name, options), which must work. By default "cpu", and any "cuda".
        opset: By default, the exporter's.
        lift: "state" makes changed buffers inputs and outputs, and "all" the weights inputs too.
        export_options: More arguments for the exporter, such as `{"optimize": False}`.
        onnx: A finished file to judge, so that nothing is exported. For parts, their folder.
        examples, seconds: The budget for generated inputs. By default, the model's size decides.
        seed: Seeds every input that is made up.
        strict: Warnings count as errors.
        checks: Run only these checks.
        rtol, atol: A fixed tolerance in place of the measured one: a number, or a dict by output.
        timeout: Seconds for one load or run of a file. With `isolate`, for each other step too.
        known_faults: TOML files of upstream faults, which are reported and do not fail.
        runtime_python: Run onnxruntime with this Python, or in this environment.
        diagnose: Seconds for finding what is to blame. True is 180.
        bundles: A folder for each error's repro bundle.
        weights: False checks a fake export without any weights, and runs no file.
        bind: With `onnx`, the file's port names to the model's.
        precision: "full", "half" or "quantized". By default, as the file stores its weights.
        thresholds: For lower precision, the least "cosine", "snr" and "top_k".
        graph_pass: Judge each file after this function has changed its ModelProto.
        isolate: True runs PyTorch and the exporter in a supervised child, so that a crash or a
            hang is a finding. False lets an unforeseen exception through, for a debugger.
        memory: The most GiB that the case may use. It implies `isolate`.
        recipe: Export with the steps that `fix` stored in this file.
        metric: A score of the task, from a dict of outputs by name for each of the case's samples.
        max_drop, max_rise: How far the file's score may be below the model's, or above it.
        custom_ops: Libraries of custom operators, or packages that have one, beside the case's own.
        session_options: Attributes and configuration entries of onnxruntime's SessionOptions.

    Returns:
        A result for each check, mode and provider. A defect of the export is a finding in it.

    Raises:
        UsageError: For a bad argument, or a case that cannot be judged.
    """
    options = {name: value for name, value in locals().items() if name in OPTIONS}
    if wants_a_child(options, by_default=False):
        return noted(*in_the_child(verify_here, case, options))
    return verify_here(case, options)


def verify_here(case: Case | Parts, options: dict[str, Any]) -> Report:
    if not isinstance(case, Mapping):
        check_case(case)
        return run_case(case, options)
    for name in (name for name in ("bind", "recipe", "metric") if options.get(name)):
        raise UsageError(f"{name} is for one file. Verify each part on its own.")
    parts = parse_parts(case)
    jobs = {
        name: job_for(options | {"onnx": file}, parts[name].fitted_to)
        for name, file in files_of(parts, options.get("onnx")).items()
    }
    reports = [pipeline.run(part, jobs[name]) for name, part in parts.items()]
    results = [result for report in reports for result in report.results]
    job = jobs[next(iter(parts))]
    if len(parts) > 1 or not job.onnx:
        results += [*_across_parts(parts, results, job), *_chained(parts, jobs, results)]
    return Report(tuple(results), reports[0].environment)


def _across_parts(parts: Parts, results: Sequence[Result], job: Job) -> Iterator[Result]:
    """For each mode, a `ties` result that counts the weights which several parts store."""
    ties = {(result.case, result.mode): result for result in results if result.check == "ties"}
    filing = pipeline.filing_for("+".join(parts), job)
    known: dict[str, Identities] = {}
    for mode in dict.fromkeys(mode for _, mode in ties):
        by_file = {parts[name].fitted_to or name: name for name in reversed([*parts])}
        counted = [n for n in parts if n in by_file.values() and ties[n, mode].weights]
        if not job.weights:
            outcome = Outcome(skipped="weights=False: the files store no weights")
        elif len(counted) < 2:
            outcome = Outcome(skipped="fewer than two parts have a file with weights")
        else:
            known |= {name: identities(load(parts[name])) for name in counted if name not in known}
            outcome = check_repeats({n: (known[n], ties[n, mode].weights) for n in counted})
        yield filing.result(Task(mode, None, "ties"), outcome)


def _chained(parts: Parts, jobs: Mapping[str, Job], results: Sequence[Result]) -> Iterator[Result]:
    """A `state` result for each way to decode through the files that the cases were made for."""
    job, fitted = (
        jobs[next(iter(parts))],
        {n: c for n, c in parts.items() if jobs[n].onnx == c.fitted_to},
    )
    chain = next((case.fitting.chain for case in fitted.values() if case.fitting.chain), None)
    if chain is None or "state" not in job.checks or not job.weights:
        return
    runtime, filing = runtime_of(job), pipeline.filing_for("decoding", job)
    exact = {
        n: c for n, c in fitted.items() if not any(r.precision for r in results if r.case == n)
    }
    step("decoding through all parts")
    for provider in (p for p in job.providers if runtime.why_unavailable(p) is None):
        for outcome in chain.outcomes(exact, runtime, provider, job):
            yield filing.result(Task("real", provider, "state"), outcome)
