"""`repair`: restoring a file's ties and names, and keeping the result only if it verifies."""

from typing import Any

from harness.artifact.file import Artifact, path_of
from harness.artifact.storage.writing import SIZE_THRESHOLD, parse_storage
from harness.core.errors import UsageError
from harness.core.files import PathLike, as_path
from harness.core.threads import one_at_a_time
from harness.fixing.repairing import repaired
from harness.model.case import Case
from harness.pipeline.options import check_case
from harness.report.results import Report


@one_at_a_time()
def repair(
    case: Case,
    onnx: PathLike | Artifact,
    output: PathLike,
    *,
    names: bool = True,
    external_data: bool | str | None = None,
    size_threshold: int = SIZE_THRESHOLD,
    **options: Any,
) -> Report:
    """Write `output`: `onnx` with each weight stored once, under its PyTorch name.

    Args:
        case: The model that the file was exported from.
        onnx: The file to repair, or its Artifact.
        output: The file to write. It may be `onnx` itself.
        names: False re-ties the weights and leaves the others alone, which suits a quantizer.
        external_data, size_threshold: As for `export`. By default, as `onnx` keeps its weights.
        options: Those of `verify`, but for `checks`, `weights` and `budget`.

    Returns:
        The report of the new file. If that file differs from the model on the example inputs, or
        has an error that `onnx` did not have, nothing is written and the first finding says so.

    Raises:
        UsageError: For a bad argument, or a file that cannot be read or written.
    """
    check_case(case)
    source, target = path_of(onnx), as_path(output, "output")
    storage = parse_storage(external_data, size_threshold)
    for name in options.keys() & {"checks", "weights", "budget"}:
        raise UsageError(
            f"repair runs every check before it replaces a file, so it takes no {name}."
        )
    return repaired(case, source, target, storage, external_data is None, names, options)
