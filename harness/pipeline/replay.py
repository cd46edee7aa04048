"""A case as it is now, exported again and compared on the inputs of a repro bundle."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import save_graph
from harness.core.errors import UsageError, summarise
from harness.core.progress import LOG
from harness.core.trust import stored_export_options
from harness.model.case import Case
from harness.model.inputs.call import Call
from harness.model.tensors import as_tensor
from harness.pipeline import run as pipeline
from harness.pipeline.options import job_for
from harness.pipeline.run import Overrides
from harness.precision.real_half import to_real_half
from harness.reference.trials import Reference
from harness.report.bundle.folder import read_arrays
from harness.report.results import lacks_evidence
from harness.sources.targets import find_cases


def fault_of_target(
    target: str, folder: Path, about: dict[str, Any], python: object, is_trusted: bool
) -> str | None:
    cases = find_cases([target], Path.cwd(), trust_remote_code=is_trusted)
    named = [case for case in cases if about["case"] in (case.name, case.name.rpartition(":")[2])]
    if not named and len(cases) > 1:
        raise UsageError(f"{target} has no case called {about['case']!r}. Name one of its cases.")
    return fault_on_bundle((named or cases)[0], folder, about, python)


def fault_on_bundle(case: Case, folder: Path, about: dict[str, Any], python: object) -> str | None:
    """What is still wrong. Eager runs again too, since editing the model is a usual fix."""
    if about["job"]["exporter"] is None:
        raise UsageError("The file was made elsewhere. Make it again, and pass --onnx.")
    if lost := about["lost_options"]:
        LOG.info("exporting without what a reproducer cannot hold: %s", ", ".join(map(str, lost)))
    own: dict[str, Any] = {
        "checks": ["export", "outputs", "state"],
        "examples": 0,
        "diagnose": False,
    }
    own["runtime_python"] = python
    own["export_options"] = stored_export_options(
        about["job"].get("export_options"), "the reproducer"
    )
    overrides = Overrides(partial(_on_the_bundle, folder, about))
    report = pipeline.run(case, job_for(about["job"] | own), overrides)
    for finding in report.findings:
        if finding.cause == "unavailable":
            raise UsageError(f"Cannot replay {folder}: {finding.headline}.")
        # A bundle is about one input, and a wrong declaration has nothing to do with that.
        is_error = finding.severity == "error" and finding.cause != "declared-shape"
        if is_error or (finding.cause, finding.subject) == ("dropped-state", about["subject"]):
            return finding.headline
    runs = [result for result in report.results if result.provider]
    if all(result.status == "skipped" and not lacks_evidence(result) for result in runs):
        raise UsageError(f"Cannot replay {case.name}: {runs[0].reason}.")
    return None


def in_real_half(file: Path, folder: Path) -> Path:
    to_real_half(graph := load_graph(file))
    save_graph(graph, rounded := folder / "model.onnx")
    return rounded


def _on_the_bundle(folder: Path, about: dict[str, Any], case: Case, seed: int) -> Reference:
    """The eager side, with the bundle's inputs in place of the case's own."""
    reference = Reference(case, seed)
    calls, trials = _calls(folder, about, reference.model.call), []
    for some in [calls] if reference.is_stateful else ([call] for call in calls):
        trial = reference.attempt(some, reference.runner(), "the reproducer's")
        if trial is None:
            raise UsageError(f"{case.name} refuses the inputs of {folder}. Is it the same case?")
        trials.append(replace(reference.calibrated(reference.at_usual_scale(trial)), sizes={}))
    reference.trials = trials
    return reference


def _calls(folder: Path, about: dict[str, Any], example: Call) -> list[Call]:
    tensors = example.tensors()
    stored = {port["source"]: port["id"] for port in about["inputs"] if port["role"] == "user"}
    if missing := sorted(tensors.keys() - stored.keys()):
        raise UsageError(f"{folder} has no input {missing[0]!r}. Is it the same case?")
    if not tensors:
        return [example] * about["calls"]
    try:
        data = read_arrays(folder, about)
        return [
            example.with_leaves(
                {
                    name: as_tensor(data[f"call{number}_{stored[name]}"], like)
                    for name, like in tensors.items()
                }
            )
            for number in range(1, about["calls"] + 1)
        ]
    except Exception as error:  # zip, zlib and numpy each have their own
        raise UsageError(f"Cannot read the inputs of {folder}: {summarise(error)}") from None
