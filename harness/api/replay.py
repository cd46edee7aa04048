"""A case as it is now, exported again and compared on the inputs of a repro bundle."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.checks.file_runs import run_file
from harness.checks.generated import differences
from harness.checks.options import parse_options
from harness.core.errors import FaultError, UsageError, summarise
from harness.exporters.producers import produce
from harness.model.case import Case
from harness.model.inputs.call import Call
from harness.model.tensors import as_tensor
from harness.reference.trials import Reference
from harness.runtime.session import open_session


def fault_on_bundle(case: Case, folder: Path, about: dict[str, Any], python: str) -> str | None:
    """What is still wrong. Eager runs again too, since editing the model is a usual fix."""
    if about["export"]["exporter"] is None:
        raise UsageError("The bundle's file was made elsewhere. Make it again, and pass --onnx.")
    options = parse_options(providers=[about["provider"]], runtime_python=python, **about["export"])
    reference = Reference(case, options.seed)
    runner = reference.runner()
    trial = reference.attempt(_calls(folder, about, reference.model.call), runner, "the bundle's")
    if trial is None:
        raise UsageError(f"{case.name} refuses the inputs of {folder}. Is it the same case?")
    trial = replace(reference.calibrate(trial, runner), sizes={})

    with tempfile.TemporaryDirectory(prefix="onnx-parity-") as scratch:
        exported = produce(reference, options.settings, "real", Path(scratch, "model.onnx"))
        if exported.skipped:
            raise UsageError(f"Cannot export {case.name}: {exported.skipped}.")
        if exported.artifact is None or exported.findings:
            return exported.findings[0].message
        file, (provider,) = exported.artifact, options.providers
        try:
            with open_session(options.worker, file.path, provider, options.timeout) as session:
                done = run_file(session, file.schema, reference.model, trial)
        except FaultError as fault:
            return str(fault)
    for key in reference.behaviour.changed.intersection(file.schema.dropped):
        return f"the file drops the change to {key.source}"
    done = replace(done, trial=reference.reconsider(trial, done.steps, runner))
    for found in differences(done, lambda key: None)[0]:
        if found.key is not None:
            return f"{found.key.source} {found.comparison.headline}"
    return done.failure.message if done.failure else None


def _calls(folder: Path, about: dict[str, Any], example: Call) -> list[Call]:
    tensors = example.tensors()
    stored = {port["source"]: port["id"] for port in about["inputs"] if port["role"] == "user"}
    if missing := sorted(tensors.keys() - stored.keys()):
        raise UsageError(f"{folder} has no input {missing[0]!r}. Is it the same case?")
    if not tensors:
        return [example] * about["calls"]
    try:
        with np.load(folder / "data.npz", allow_pickle=False) as data:
            return [
                example.with_leaves(
                    {
                        name: as_tensor(data[f"call{number}_{stored[name]}"], like)
                        for name, like in tensors.items()
                    }
                )
                for number in range(1, about["calls"] + 1)
            ]
    except (OSError, ValueError, KeyError) as error:
        raise UsageError(f"Cannot read the inputs of {folder}: {summarise(error)}") from None
