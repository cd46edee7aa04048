"""`compare_pipelines`: the code around a file, against the code around its model."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from harness.core.errors import UsageError
from harness.core.findings import Finding
from harness.core.threads import one_at_a_time
from harness.core.wording import name_of
from harness.pipeline.serving import first_parting
from harness.report.results import Report, Result, environment


@one_at_a_time()
def compare_pipelines(
    expected: Callable[[Any], Any], actual: Callable[[Any], Any], inputs: Iterable[Any]
) -> Report:
    """Say where two pipelines first part: before the model, in it, or after it.

    Args:
        expected: From a raw input to a result, by a call of an nn.Module.
        actual: The same, by `run` of an onnxruntime InferenceSession.
        inputs: Raw inputs, such as paths, images or texts. Each side gets its own copy.

    Returns:
        One result. The `subject` of each finding is the place, and its `cause` the slip.

    Raises:
        UsageError: If `expected` fails, or a side runs no model.
    """
    if not (callable(expected) and callable(actual)):
        raise UsageError("compare_pipelines takes two functions, each of one raw input.")
    is_one = isinstance(inputs, str | bytes | os.PathLike | Mapping) or hasattr(inputs, "shape")
    if is_one or not isinstance(inputs, Iterable):
        raise UsageError(f"inputs must be a list of raw inputs, not one {type(inputs).__name__}.")
    found: dict[object, Finding] = {}
    count = 0
    for count, raw in enumerate(inputs, 1):
        if finding := first_parting(expected, actual, raw):
            named = f": {str(raw)[:80]}" if isinstance(raw, str | os.PathLike) else ""
            finding = finding.reworded(rows=tuple(r for r in finding.rows if r[0] != "input"))
            finding = finding.with_rows(input=f"number {count}{named}")
            found.setdefault((finding.subject, finding.cause), finding)
    if not count:
        raise UsageError("inputs is empty, so there is nothing to compare.")
    result = Result(name_of(actual), "pipeline", "real", "cpu", "outputs", "passed")
    return Report((result.with_findings(found.values()),), environment(0, {}))
