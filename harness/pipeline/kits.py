"""From a case to a test kit, with the verdict on its file here."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from harness.artifact.file import data_files
from harness.artifact.storage.reading import load_graph
from harness.checks.data_sets import data_sets
from harness.checks.setup import Setup
from harness.checks.tasks import as_shipped_on_the_cpu
from harness.core.errors import UsageError
from harness.core.outputs import check_writable
from harness.core.progress import step
from harness.core.supervision import remove_after_a_death
from harness.model.case import Case
from harness.pipeline import run as pipeline
from harness.pipeline.options import job_for
from harness.report.kit.folder import MODEL, finish, write_data_sets
from harness.report.results import Report


def kit_here(folder: Path, case: Case, options: dict[str, Any]) -> Report:
    """Whole or not at all. Without a file there is no kit, and the report says why."""
    job = job_for(options, case.fitted_to)
    if len(job.modes) > 1 or not job.weights:
        raise UsageError("A kit has one file, with its weights, so give one mode.")
    if job.budget:
        raise UsageError("kit takes no budget. examples sets how many inputs it gets.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists. Give a new or an empty folder.")
    check_writable(folder / MODEL)
    (home := folder.resolve()).parent.mkdir(parents=True, exist_ok=True)
    about: dict[str, Any] = {}
    with tempfile.TemporaryDirectory(dir=home.parent, prefix=".parity-") as scratch:
        remove_after_a_death(Path(scratch))
        (draft := Path(scratch, "kit")).mkdir()

        def conclude(
            setup: Setup, outcomes: pipeline.Outcomes, results: pipeline.Results
        ) -> pipeline.Results:
            about.update(_fill(draft, setup, outcomes))
            return pipeline.with_diagnoses(setup, outcomes, results)

        report = pipeline.run(case, job, pipeline.Overrides(conclude=conclude))
        if about.get("data_sets"):
            finish(draft, about, report)
            draft.replace(home)
        elif report.ok:
            raise UsageError(f"{case.name}: no input could be put in a kit.")
    return report


def _fill(draft: Path, setup: Setup, outcomes: pipeline.Outcomes) -> dict[str, Any]:
    mode, name = setup.job.modes[0], setup.model.case.name
    if (file := setup.exported(mode).artifact) is None:
        return {}
    if file.schema.has_noise:
        raise UsageError(f"{name}: its file draws random numbers, so no result can be stored.")
    if any(port.is_sequence for port in (*file.schema.inputs, *file.schema.outputs)):
        raise UsageError(f"{name}: a kit holds tensors, and this file takes or gives a sequence.")
    step("writing the kit")
    shutil.copyfile(file.path, draft / MODEL)
    for data in data_files(load_graph(file.path)):
        target = draft / data.absolute().relative_to(file.path.absolute().parent)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(data, target)
    found = (
        outcome.evidence.get(error) for outcome in outcomes.values() for error in outcome.errors
    )
    failing = [one.run.trial for one in found if one and not one.is_dropped]
    return write_data_sets(draft, data_sets(as_shipped_on_the_cpu(setup, mode), failing))
