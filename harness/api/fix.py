"""`fix`: from a failing model to a verified file."""

import shutil
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from harness.api.file_cases.wrapping import wrapped
from harness.api.fixing.attempts import Attempts
from harness.api.fixing.precision import lowered
from harness.api.fixing.rounds import mended
from harness.api.isolating import in_the_child, noted
from harness.api.options import check_case, job_for
from harness.api.supervisor import wants_a_child
from harness.artifact.file import data_files
from harness.artifact.precision import stored_precision
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import LAYOUTS, Storage, save_graph
from harness.core import values
from harness.core.errors import UsageError, unknown
from harness.core.files import PathLike, as_path
from harness.core.job import OPTIONS
from harness.core.measure.scores import THRESHOLDS
from harness.core.progress import announce
from harness.core.recipe import Recipe
from harness.core.staging import check_output, staged
from harness.model.case import Case
from harness.report.fixed import FixResult

_REFUSED = {
    "checks": "every check must pass",
    "weights": "it runs the file",
    "graph_pass": "apply the pass to the file that it writes, and verify that",
    "recipe": "it finds its own",
}


def fix(case: Case, output: PathLike, *, search_seconds: float = 1800, **options: Any) -> FixResult:
    """Write `output`: a file that passes `verify`, with the narrowest remedies that it takes.

    Args:
        case: The model.
        output: The file to write. Its recipe goes beside it, as `NAME.recipe.json`.
        search_seconds: No further remedy is tried after this long.
        options: Those of `verify`, but for `checks`, `weights`, `graph_pass` and `recipe`. With
            `onnx`, that file is rewritten if that is enough, and else exported anew. With
            `precision`, it is converted, and as few nodes as will do stay in float32.

    Returns:
        `ok`, `path`, `recipe`, the `steps` and the `report`. Unless the file passes on a seed that
        the search did not use, nothing is written, and the report says what was tried.

    Raises:
        UsageError: For a bad argument, or a case that cannot be judged.
    """
    if isinstance(case, dict):
        raise UsageError("fix writes one file. Fix each part on its own.")
    check_case(case)
    check_output(target := as_path(output, "output"), is_onnx=True)
    values.number(lambda n: n > 0, "a positive number")("search_seconds", search_seconds)
    for name in options.keys() & _REFUSED.keys():
        raise UsageError(f"fix takes no {name}: {_REFUSED[name]}.")
    for name in options.keys() - OPTIONS.keys():
        raise unknown("option", name, sorted({*OPTIONS, "search_seconds"} - _REFUSED.keys()))
    work = partial(_fix_here, target, search_seconds)
    if not wants_a_child(options, by_default=False):
        return work(case, options)
    result, note = in_the_child(work, case, options)
    return replace(result, report=noted(result.report, note))


def _fix_here(target: Path, seconds: float, case: Case, options: dict[str, Any]) -> FixResult:
    job = job_for(options, case.fitted_to)
    if len(job.modes) > 1:
        raise UsageError("fix writes one file, so give one mode.")
    if not job.diagnose:
        raise UsageError("fix goes by a diagnosis, so leave diagnose on.")
    options, deadline = options | {"bundles": None}, time.monotonic() + seconds
    is_converted = job.precision in THRESHOLDS
    with tempfile.TemporaryDirectory(prefix="onnx-parity-") as folder:
        plain = options | {"precision": "full"} if is_converted else options
        attempts = Attempts(wrapped(case, job), plain, Path(folder))
        if is_converted and job.onnx:
            _check_float32(job.onnx)
        result, recipe = mended(attempts, job, deadline)
        if result.path and is_converted:
            steps, attempts.options = (
                result.steps,
                options | ({} if recipe is None else {"bind": None}),
            )
            result, recipe = lowered(attempts, job, result.path, deadline), None
            result = replace(result, steps=steps + result.steps if result.ok else ())
        if result.path is None:
            return result
        stored = _write(result.path, recipe, target, [job.onnx, case.fitted_to])
        return replace(result, path=target, recipe=stored)


def _check_float32(path: Path) -> None:
    if (found := stored_precision(load_graph(path))) != "full":
        raise UsageError(
            f"With precision, fix converts a float32 file, and {path} is {found} already."
        )


def _write(
    path: Path, recipe: Recipe | None, target: Path, given: list[Path | None]
) -> Path | None:
    """Data beside a file is named after it, so that two files can share a folder."""
    others = {file for file in given if file and file.resolve() != target.resolve()}
    name = f"{target.stem}.recipe.json"
    with staged(
        target, [data for file in others for data in data_files(load_graph(file))]
    ) as draft:
        if data_files(graph := load_graph(path)):
            save_graph(graph, draft, Storage(LAYOUTS[0]))
        else:
            shutil.copyfile(path, draft)
        if recipe:
            recipe.save(draft.with_name(name))
    if not recipe and target.with_name(name).exists():
        announce([f"{target.with_name(name)} is from an earlier run, and does not give this file"])
    return target.with_name(name) if recipe else None
