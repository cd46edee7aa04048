"""From a case to a verified file: the search, the second opinion, and the writing."""

import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.artifact.file import data_files
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import LAYOUTS, Storage, save_graph
from harness.core.errors import UnsupportedError, UsageError
from harness.core.job import Job
from harness.core.outputs import ONNX, RECIPE, check_data, check_outputs
from harness.core.progress import announce
from harness.core.recipe import Recipe
from harness.core.scores import THRESHOLDS
from harness.core.staging import staged_together
from harness.core.supervision import DiedError, whole_case
from harness.fixing.attempts import Attempts
from harness.fixing.passing import passed
from harness.fixing.precision import lowered
from harness.fixing.result import FixResult, recipe_of
from harness.fixing.rounds import mended
from harness.fixing.witness import Witness
from harness.model.case import Case
from harness.pipeline.options import job_for
from harness.precision.stored import stored_precision
from harness.reference.training import check_mode
from harness.sources.onnx_files.wrapping import wrapped


def fix_here(target: Path, seconds: float, case: Case, options: dict[str, Any]) -> FixResult:
    job = job_for(options, case.fitted_to)
    if len(job.modes) > 1:
        raise UsageError("fix writes one file, so give one mode.")
    if not job.diagnose:
        raise UsageError("fix goes by a diagnosis, so leave diagnose on.")
    given = [file for file in (job.onnx, case.fitted_to) if file]
    data = [file for one in given for file in data_files(load_graph(one))]
    check_outputs([(target, ONNX), (recipe_of(target), RECIPE)], [*given, *data])
    if data:
        check_data(target, data)

    with tempfile.TemporaryDirectory(prefix="onnx-parity-") as folder:
        options = options | {"bundles": None, "graph_pass": None}
        attempts = Attempts(wrapped(case, job), options, Path(folder))
        witness = _witness(attempts, job)
        result, recipe = _search(attempts, job, time.monotonic() + seconds)
        if result.path is None:
            return result
        assert witness and attempts.reference.latest  # noqa: PT018
        witness.confirm(attempts.reference.latest)
        stored = _write(result.path, recipe, target, [*given, *data])
        return replace(result, path=target, recipe=stored)


def _witness(attempts: Attempts, job: Job) -> Witness | None:
    """None if the case is skipped or dies, which the first attempt reports."""
    with suppress(UnsupportedError, DiedError), whole_case(attempts.case.name, job.timeout):
        reference = attempts.reference(attempts.case, job.seed)
        check_mode(reference.model, reference.behaviour)
        return Witness(reference)
    return None


def _search(attempts: Attempts, job: Job, deadline: float) -> tuple[FixResult, Recipe | None]:
    """The file is still among the attempts."""
    options, is_lowered = attempts.options, job.precision in THRESHOLDS
    attempts.options = options | {"precision": "full"} if is_lowered else options
    if is_lowered and job.onnx:
        _check_float32(job.onnx)
    result, recipe = mended(attempts, job, deadline)
    if not (result.path and (is_lowered or job.graph_pass)):
        return result, recipe
    attempts.options = options | ({} if recipe is None else {"bind": None})
    if job.graph_pass:
        return passed(attempts, job, result), recipe
    converted = lowered(attempts, job, result.path, deadline)
    return replace(converted, steps=result.steps + converted.steps if converted.ok else ()), None


def _check_float32(path: Path) -> None:
    if (found := stored_precision(load_graph(path))) != "full":
        raise UsageError(
            f"With precision, fix converts a float32 file, and {path} is {found} already."
        )


def _write(path: Path, recipe: Recipe | None, target: Path, inputs: list[Path]) -> Path | None:
    """Data beside a file is named after it, so that two files can share a folder."""
    stored = recipe_of(target)
    with staged_together([stored, target], inputs) as (recipe_draft, draft):
        if data_files(graph := load_graph(path)):
            save_graph(graph, draft, Storage(LAYOUTS[0]))
        else:
            shutil.copyfile(path, draft)
        if recipe:
            recipe.save(recipe_draft)
    if not recipe and stored.exists():
        announce([f"{stored} is from an earlier run, and does not give this file"])
    return stored if recipe else None
