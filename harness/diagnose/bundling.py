"""What goes into the repro bundle of a finding."""

import hashlib
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from harness.artifact.file import Artifact, data_files
from harness.artifact.storage.reading import load_graph
from harness.checks.file_runs import feed
from harness.core.errors import FaultError
from harness.core.findings import Finding
from harness.core.providers import CPU
from harness.core.recipe import Recipe
from harness.core.schema import NOISE_PORT, Key, Port
from harness.core.staging import make_private_folder
from harness.core.wording import plain_name, without_folders
from harness.diagnose.context import DiagnosisContext, OutOfTimeError
from harness.diagnose.culprit import Culprit
from harness.diagnose.cutout import cut_out, expectation
from harness.diagnose.nodes import NodeSearch
from harness.diagnose.symptom import Symptom
from harness.model.tensors import view_as_array
from harness.reference.trials import Trial
from harness.report.bundle import folder as bundle
from harness.report.bundle.folder import JOB_FIELDS, BundlePort, Contents
from harness.report.bundle.issue import issue_text
from harness.report.bundle.privacy import code_at, for_posting
from harness.report.bundle.script import error_rms, harmless
from harness.report.results import Result, environment
from harness.verdict.expected import magnitude, mask_values
from harness.verdict.judge import judge_value
from harness.verdict.tolerance import Similar

_OPTIONAL = ("node", "weights.npz")
_LONGEST = 10**6  # seconds; JSON has no infinity


@dataclass(frozen=True)
class Material:
    """`place` is the finding's among those of its result."""

    result: Result
    place: int
    finding: Finding
    file: Artifact | None
    symptom: Symptom | None
    culprit: Culprit | None
    search: NodeSearch | None


def write_bundle(bench: DiagnosisContext, material: Material) -> Path:
    """An earlier bundle of the same finding is replaced."""
    home, result, finding = bench.job.bundles, material.result, material.finding
    assert home is not None
    make_private_folder(home)
    model = bench.reference.model  # two cases may have one name, such as `Sequential`
    layers = [type(module).__name__ for module in model.module.modules()]
    shapes = [tuple(weight.tensor.shape) for weight in model.weights]
    which = result.label, layers, shapes, model.call.describe()
    identity = repr((*which, result.check, finding.code, finding.subject, material.place))
    name = f"{plain_name(result.case)}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
    with tempfile.TemporaryDirectory(dir=home, prefix=".parity-") as scratch:
        draft = Path(scratch, name)
        _fill(draft, home, bench, material)
        if (home / name).exists():
            for kept in (home / name).iterdir():  # what the user has put there
                if kept.name not in _OPTIONAL and not (draft / kept.name).exists():
                    kept.rename(draft / kept.name)
            (home / name).rename(Path(scratch, "earlier"))
        draft.rename(home / name)
    return home / name


def _fill(folder: Path, home: Path, bench: DiagnosisContext, material: Material) -> None:
    file, symptom, finding = material.file, material.symptom, material.finding
    posted = partial(for_posting, sources=[finding.source])
    finding = finding.reworded(
        posted(finding.headline), tuple((k, posted(t)) for k, t in finding.rows)
    )
    job, runtime = bench.job, bench.setup.runtime
    provider = symptom.backend.provider if symptom else CPU
    versions = environment(job.seed, runtime.versions())
    trial = symptom.trial if symptom else bench.reference.trials[0]
    options = {k: v for k, v in job.export_options.items() if isinstance(v, int | None)}
    exporter = bench.settings.exporter.name if bench.settings else None
    export = {"exporter": exporter, "opset": job.opset, "lift": job.lift, "export_options": options}
    own: dict[str, Any] = {
        "modes": [material.result.mode],
        "providers": [(provider.name, harmless(provider.own_options))],
    }
    timeout = min(job.timeout, _LONGEST)
    own |= {k: v for k in ("precision", "thresholds", "approximate") if (v := getattr(job, k))}
    own |= {"recipe": _posted(job.recipe).to_dict()} if job.recipe else {}
    own |= {"session_options": harmless(job.session_options)} if job.session_options else {}
    about = {
        "case": without_folders(material.result.case),
        "finding": {
            k: getattr(finding, k) for k in ("code", "subject", "stage", "node", "message")
        },
        "export": export,
        "job": {k: getattr(job, k) for k in JOB_FIELDS} | export | own | {"timeout": timeout},
        "lost_options": [name for name in job.export_options if name not in options],
        "environment": versions,
        "onnx": "model.onnx" if file else None,
        "provider": runtime.name_of(provider),
        "provider_options": harmless(provider.all_options),
        "timeout": min(timeout * (len(trial.calls) + 1), _LONGEST),
        "calls": len(trial.calls),
    }
    about |= {"runtime": provider.runtime} if provider.other else {}
    # Only their names: a bundle from someone else must not make the script load a library.
    about |= {"plugin": Path(provider.library).name} if provider.library else {}
    about |= {"custom_ops": [Path(name).name for name in job.custom_ops]} if job.custom_ops else {}
    files = {}
    if file is not None:
        about |= {"is_pinned": True} if NOISE_PORT in file.schema.inputs else {}
        main = bench.setup.runnable(file.path, provider)
        beside = data_files(load_graph(main))
        files = {str(path.relative_to(main.absolute().parent)): path for path in beside}
        files["model.onnx"] = main
    key = symptom.evidence.key if symptom else None
    contents = _contents(bench, about, file, trial, key)
    if symptom and key and isinstance(bench.tolerances.of(key), Similar):
        _judge_as_a_whole(contents, symptom, key)
    bundle.write(folder, contents, files, home)
    has_node = False
    if material.search and material.culprit and symptom and finding.stage != "capture":
        with suppress(OutOfTimeError, FaultError, ValueError, KeyError, TypeError):
            has_node = cut_out(folder / "node", about, material.search, material.culprit, symptom)
        if not has_node:
            shutil.rmtree(folder / "node", ignore_errors=True)
    text = issue_text(
        material.result, finding, versions, code_at(finding.source), bool(file), has_node
    )
    (folder / "issue.md").write_text(without_folders(text), "utf-8")


def _posted(recipe: Recipe) -> Recipe:
    steps = tuple(replace(step, fault=for_posting(step.fault)) for step in recipe.steps)
    return replace(
        recipe,
        steps=steps,
        export={k: v for k, v in recipe.export.items() if k != "export_options"},
    )


def _contents(
    bench: DiagnosisContext,
    about: dict[str, Any],
    file: Artifact | None,
    trial: Trial,
    wrong: Key | None,
) -> Contents:
    """With the state and the inputs that this file drops, since a fixed one will have them."""
    model, contents = bench.reference.model, Contents(about)
    inputs, outputs = (
        [*side] for side in ((file.schema.inputs, file.schema.outputs) if file else ((), ()))
    )
    wanted = [Key("user", name) for name in trial.call.tensors()]
    wanted += [key for key in bench.reference.behaviour.written if key.role == "state"]
    known = {port.key for port in inputs}
    inputs += [
        Port(model.input_names.get(k.source, k.source), *k) for k in wanted if k not in known
    ]

    ids = {key: f"output{index}" for index, key in enumerate(trial.steps[-1])}
    for key, expected in trial.steps[-1].items():
        group, _, item = key.source.rpartition(".")
        ports = [p for p in outputs if p.key == key or (p.is_sequence and p.source == group)]
        names = [port.name for port in ports] + [f"{key.source}_out"] * (key.role != "user")
        position = int(item) if any(port.is_sequence for port in ports) else 0
        if position == 0 or key == wrong:
            slot = BundlePort(ids[key], *key, names, item=position, any_dtype=expected.is_number)
            contents.outputs.append(slot)
        if key == wrong:
            contents.data |= expectation(ids[key], expected, bench.tolerances.of(key))
    for index, port in enumerate(inputs):
        heir = Key("mutated-input", port.source) if port.role == "user" else port.key
        contents.inputs.append(BundlePort(f"input{index}", *port.key, [port.name], ids.get(heir)))
        if port.role != "user":
            contents.weights[f"input{index}"] = view_as_array(
                model.weights_by_name[port.source].tensor
            )
        for number, call in enumerate(trial.calls if port.role == "user" else (), 1):
            contents.data[f"call{number}_input{index}"] = feed(port, model, call)
    return contents


def _judge_as_a_whole(contents: Contents, symptom: Symptom, key: Key) -> None:
    """The script knows one figure. Its limit is as far below the error as that exceeds its own."""
    expected, actual, similar = (
        symptom.trial.steps[-1][key],
        symptom.actual,
        symptom.bench.tolerances.similar,
    )
    assert similar is not None
    value = expected.value
    spare = mask_values(value, magnitude(value)) | (
        False if expected.ignored is None else expected.ignored
    )
    name = next(name for name in contents.data if name.startswith("allowed_"))
    contents.data[name] = np.where(spare, np.inf, 0.0)
    most = error_rms(value, np.zeros_like(value), ~spare) / 2
    if actual is not None and actual.shape == value.shape:
        seen = error_rms(value, actual, ~spare)
        most = (
            seen / max(judge_value(expected, actual, similar).margin, 2)
            if np.isfinite(seen)
            else most
        )
    contents.about = contents.about | {"most_rms": most if np.isfinite(most) else 0.0}
