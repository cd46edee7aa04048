"""`kit`: a test for the machine on which the file will be served."""

from functools import partial
from typing import Any

from harness.core.files import PathLike, as_path
from harness.core.threads import one_at_a_time
from harness.model.case import Case
from harness.pipeline.kits import kit_here
from harness.pipeline.options import check_case
from harness.report.results import Report
from harness.supervisor.calls import in_the_child, noted
from harness.supervisor.parent import wants_a_child


@one_at_a_time()
def kit(case: Case, folder: PathLike, **options: Any) -> Report:
    """Verify `case`, and write its file with inputs, PyTorch's results, tolerances and a script.

    Args:
        case: The model.
        folder: A new or an empty one. Copy it to the target, and run its `check.py` there.
        options: Those of `verify`, such as `onnx` for a file that you have; but no `budget`.

    Returns:
        The report of the file on this machine. A file that fails gets a kit too.

    Raises:
        UsageError: For a bad argument, or a file that is random or takes or gives a sequence.
    """
    check_case(case)
    work = partial(kit_here, as_path(folder, "folder").absolute())
    if wants_a_child(options, by_default=False):
        return noted(*in_the_child(work, case, options))
    return work(case, options)
