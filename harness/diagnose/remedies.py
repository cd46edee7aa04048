"""Cheap changes that may fix a fault. One is named only after it has been seen to pass."""

from collections.abc import Iterator
from dataclasses import replace

from harness.artifact.file import Artifact
from harness.checks import advice
from harness.core.findings import CheckName, Code, Finding, Stage
from harness.diagnose.symptom import Symptom
from harness.diagnose.workbench import Workbench
from harness.exporters.internals import features
from harness.exporters.settings import Settings
from harness.runtime.providers import Provider
from harness.runtime.session import Tuning

_LEVELS = ("ORT_ENABLE_EXTENDED", "ORT_ENABLE_BASIC", "ORT_DISABLE_ALL")
_OPSETS = {"dynamo": (23, 18), "torchscript": (20, 17)}
_BEHAVIOUR: tuple[CheckName, ...] = ("export", "outputs", "state", "generated")


def runtime_remedy(symptom: Symptom, culprit: str | None) -> str | None:
    def passes(tuning: Tuning) -> bool:
        return symptom.is_in(symptom.run(tuning=tuning)) is False

    level = next((level for level in _LEVELS if passes(Tuning(level))), None)
    disabling = f', or pass disabled_optimizers=["{culprit}"]' if culprit else ""
    return level and f"set onnxruntime's graph_optimization_level to {level}{disabling}"


def export_remedy(
    bench: Workbench,
    file: Artifact | None,
    finding: Finding,
    check: CheckName,
    stage: Stage | None,
    provider: Provider | None,
    symptom: Symptom | None,
    others: set[tuple[Code, str]],
) -> str | None:
    """The new file may keep the `others` of the old one's faults, but must add none."""
    for text, settings in _candidates(bench, file, finding, stage):
        attempt = bench.export(settings)
        if attempt.file is None:
            continue
        if symptom and symptom.is_in(symptom.run(attempt.file)) is not False:
            continue
        errors = bench.recheck(attempt.exported, provider, [*dict.fromkeys([*_BEHAVIOUR, check])])
        if {error.identity for error in errors} <= others - {finding.identity}:
            return text
    return None


def _candidates(
    bench: Workbench, file: Artifact | None, finding: Finding, stage: Stage | None
) -> Iterator[tuple[str, Settings]]:
    exporter = bench.exporter
    settings = bench.settings_of(file)
    if settings is None:
        return
    if bench.reference.behaviour.written and not settings.lift:
        yield advice.LIFT, replace(settings, lift="state")
        if finding.code == "state":
            return
    if exporter is None:
        yield f'export again, with exporter="{settings.exporter}"', settings
        return
    if stage in ("optimize", None) and (switch := bench.optimizer_switch):
        yield (
            f"export with {switch}=False",
            replace(settings, options={**settings.options, switch: False}),
        )
    if stage != "capture":
        for opset in _OPSETS.get(exporter, ())[: 1 if settings.opset is None else 2]:
            if opset != settings.opset:
                yield f"export with opset={opset}", replace(settings, opset=opset)
    other = "torchscript" if exporter == "dynamo" else "dynamo"
    if features.has_exporter(other):
        text = f'export with exporter="{other}"' + (" and its own opset" if settings.opset else "")
        yield text, Settings(other, lift=settings.lift)
