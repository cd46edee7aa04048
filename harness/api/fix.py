"""`fix`: from a failing model to a verified file."""

from dataclasses import replace
from functools import partial
from typing import Any

from harness.core import values
from harness.core.errors import UsageError, unknown
from harness.core.files import PathLike, as_path
from harness.core.job import OPTIONS
from harness.core.threads import one_at_a_time
from harness.fixing.result import FixResult
from harness.fixing.run import fix_here
from harness.model.case import Case
from harness.pipeline.options import check_case
from harness.supervisor.calls import in_the_child, noted
from harness.supervisor.parent import wants_a_child

_REFUSED = {
    "budget": "it writes only what is verified in full; search_seconds limits its search",
    "latency": "verify times the file that it writes",
    "checks": "every check must pass",
    "weights": "it runs the file",
    "recipe": "it finds its own",
}


@one_at_a_time()
def fix(case: Case, output: PathLike, *, search_seconds: float = 1800, **options: Any) -> FixResult:
    """Write `output`: a file that passes `verify`, with the narrowest workarounds that it takes.

    Args:
        case: The model.
        output: The file to write. Its recipe goes beside it, as `NAME.recipe.json`.
        search_seconds: No further workaround is tried after this long.
        options: Those of `verify`, but for `checks`, `weights`, `recipe`, `budget` and `latency`.
            With `onnx`, that file is rewritten if that is enough, and else exported anew. With
            `precision`, it is converted, and as few nodes as will do stay in float32. With
            `graph_pass`, the fixed file goes through that, and `precision` only checks the result.

    Returns:
        `ok`, `path`, `recipe`, the `steps` and the `report`. Unless the file passes on a seed that
        the search did not use, nothing is written, and the report says what was tried.

    Raises:
        UsageError: For a bad argument, a case that cannot be checked, a model that was left in
            training mode, or an `output` that is an input or holds no ONNX file.
    """
    if isinstance(case, dict):
        raise UsageError("fix writes one file. Fix each part on its own.")
    check_case(case)
    target = as_path(output, "output")
    values.number(lambda n: n > 0, "a positive number")("search_seconds", search_seconds)
    for name in options.keys() & _REFUSED.keys():
        raise UsageError(f"fix takes no {name}: {_REFUSED[name]}.")
    for name in options.keys() - OPTIONS.keys():
        raise unknown("option", name, sorted({*OPTIONS, "search_seconds"} - _REFUSED.keys()))
    work = partial(fix_here, target, search_seconds)
    if not wants_a_child(options, by_default=False):
        return work(case, options)
    result, note = in_the_child(work, case, options)
    return replace(result, report=noted(result.report, note))
