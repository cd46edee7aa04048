"""`verify`: the entry point."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from harness.artifact.file import Artifact
from harness.core.files import PathLike
from harness.core.job import OPTIONS, Bound
from harness.core.threads import one_at_a_time
from harness.exporters.function import ExportFunction
from harness.exporters.graph_pass import GraphPass
from harness.model.case import Case
from harness.model.parts import Parts
from harness.pipeline.parts import verified
from harness.report.results import Report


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
    approximate: bool = False,
    valid: Any = None,
    runtime: str | Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
    latency: bool = False,
    cache: bool = True,
    budget: float | None = None,
) -> Report:
    """Export `case`, or take the file `onnx`, and compare it with the eager model.

    Args:
        case: A Case, or a dict of them by name: one model in parts.
        exporter: "dynamo", "torchscript", "dynamo_export", "transformers", or a function
            `f(model, args, kwargs, path)`.
        modes: "real", "fake" or both: the tensors to export from.
        providers: Names or (name, options), which must work. By default "cpu", and any "cuda".
        runtime: "openvino", "opencv" or "web", or several, in place of "onnxruntime" or beside it.
        latency: Time eager PyTorch, and each file where it passes.
        cache: False exports anew, even if nothing has changed since an earlier export.
        budget: Seconds for the whole call, diagnosis included. What they leave out is skipped.
        opset: By default, the exporter's.
        lift: "state" makes changed buffers inputs and outputs, and "all" the weights inputs too.
        export_options: More arguments for the exporter, such as `{"optimize": False}`.
        onnx: An existing file to check, so that nothing is exported. For parts, their folder.
        examples, seconds: The budget for generated inputs. By default, the model's size decides.
        valid: More rules for the serving contract, beside those of `Case(valid=...)`.
        seed: Seeds every input that is made up.
        strict: Warnings count as errors.
        checks: Run only these checks.
        rtol, atol: A fixed tolerance in place of the measured one: a number, or a dict by output.
        timeout: Seconds for one load or run of a file. With `isolate`, for each other step too.
        known_faults: TOML files of upstream bugs, which are reported and do not fail.
        runtime_python: Run onnxruntime with this Python, or in this environment.
        diagnose: Seconds for finding what is to blame. True is 180.
        bundles: A folder for each error's reproducer.
        weights: False checks a fake export without any weights, and runs no file.
        bind: With `onnx`, the file's input and output names to the model's.
        precision: "full", "half" or "quantized". By default, as the file stores its weights.
        thresholds: For lower precision, your own least "cosine", "snr" and "top_k".
        approximate: For lower precision, accept a function that is off by about its rounding.
        graph_pass: Check each file after this function has changed its ModelProto.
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
        UsageError: For a bad argument, or a case that cannot be checked.
    """
    return verified(case, **{name: value for name, value in locals().items() if name in OPTIONS})
