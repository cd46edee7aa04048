"""Cheap changes that may fix a fault. One is named only after it has been seen to pass."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from harness.artifact.file import Artifact
from harness.checks import advice
from harness.core.errors import FaultError
from harness.core.findings import CheckName, Code, Finding, Stage
from harness.core.providers import CPU, Provider, moved_to_the_cpu
from harness.diagnose.context import DiagnosisContext
from harness.diagnose.symptom import Symptom
from harness.exporters.exporter import Settings
from harness.exporters.registry import EXPORTERS
from harness.runtime.session import Backend, Tuning

_BEHAVIOUR: tuple[CheckName, ...] = ("export", "outputs", "state", "generated")


def runtime_remedy(symptom: Symptom, culprit: str | None) -> str | None:
    def passes(tuning: Tuning) -> bool:
        return symptom.is_in(symptom.run(tuning=tuning)) is False

    levels = symptom.backend.runtime.abilities.lower_levels
    level = next((level for level in levels if passes(Tuning(level))), None)
    disabling = f', or pass disabled_optimizers=["{culprit}"]' if culprit else ""
    return level and f"set onnxruntime's graph_optimization_level to {level}{disabling}"


def export_remedy(
    bench: DiagnosisContext,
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
        if attempt.artifact is None:
            continue
        if symptom and symptom.is_in(symptom.run(attempt.artifact)) is not False:
            continue
        errors = bench.errors_in(attempt, provider, [*dict.fromkeys([*_BEHAVIOUR, check])])
        if {error.identity for error in errors} <= others - {finding.identity}:
            return text + _fallback(bench, file, attempt.artifact, provider)
    return None


def _fallback(
    bench: DiagnosisContext, old: Artifact | None, new: Artifact, on: Provider | None
) -> str:
    """A provider's fault also goes away if the provider no longer takes the node."""
    if old is None or on is None or on.name == CPU.name:
        return ""
    shares = []
    for file in (old, new):
        with (
            suppress(FaultError),
            bench.session(file.path, Backend(bench.setup.runtime, on)) as run,
        ):
            shares.append(run.provider_share())
    moved = moved_to_the_cpu(on.name, *shares) if len(shares) == 2 else None
    return f"; then {moved}" if moved else ""


def _candidates(
    bench: DiagnosisContext, file: Artifact | None, finding: Finding, stage: Stage | None
) -> Iterator[tuple[str, Settings]]:
    settings = bench.settings_of(file)
    if settings is None:
        return
    if bench.reference.behaviour.written and not settings.lift:
        yield advice.LIFT, replace(settings, lift="state")
        if finding.code == "state":
            return
    exporter = settings.exporter
    if bench.settings is None:
        yield f'export again, with exporter="{exporter.name}"', settings
        return
    if stage in ("optimize", None) and bench.optimizer:
        yield f"export with {bench.optimizer.switch}=False", settings.without(bench.optimizer)
    if stage != "capture":
        for opset in exporter.remedy_opsets[: 1 if settings.opset is None else None]:
            if opset != settings.opset:
                yield f"export with opset={opset}", replace(settings, opset=opset)
    other = EXPORTERS.get(exporter.alternative or "")
    if other and other.is_present():
        opset_too = " and its own opset" if settings.opset else ""
        yield f'export with exporter="{other.name}"{opset_too}', Settings(other, lift=settings.lift)
