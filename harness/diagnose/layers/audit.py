"""A broken layer is an error, even where the output meets its thresholds."""

from collections.abc import Mapping
from dataclasses import replace

from harness.checks.outcome import Evidence, Outcome
from harness.checks.tasks import Task
from harness.core.errors import summarise
from harness.core.findings import Diagnosis, Finding, Layer
from harness.core.progress import step
from harness.core.providers import CPU
from harness.diagnose.context import DiagnosisContext
from harness.diagnose.culprit import Culprit, describe_node, describe_source
from harness.diagnose.layers.explaining import CONVERT_AGAIN, Explainer
from harness.diagnose.layers.judging import DEFECTS, Segment, signal_to_noise
from harness.diagnose.symptom import Symptom
from harness.verdict.constants import BROKEN_BELOW, HARMLESS, MADE_UP_FOR


def audit(bench: DiagnosisContext, outcomes: Mapping[Task, Outcome]) -> None:
    ran = [task.provider for task, outcome in outcomes.items() if outcome.example]
    for task, outcome in outcomes.items():
        if (
            (task.check, task.provider) == ("outputs", CPU if CPU in ran or not ran else ran[0])
            and outcome.example
            and not outcome.errors
        ):
            step("checking the layers")
            try:
                with bench.supervised((task.mode, "the layers"), is_timed=False):
                    found = _first_broken(bench, task, outcome.example)
            except Exception as error:
                outcome.notes.append(f"the layers were not checked: {summarise(error)}")
            else:
                outcome.findings += [_finding(*found)] if found else []


def _first_broken(
    bench: DiagnosisContext, task: Task, example: Evidence
) -> tuple[Layer, Segment] | None:
    """A tool may move a factor from one layer to the next. Then the first alone costs far more
    than the whole file does."""
    file, key, run = bench.setup.exported(task.mode).artifact, example.key, example.run
    assert file is not None and key is not None  # noqa: PT018
    symptom = Symptom(
        bench, Finding("value", key.source, "", cause="broken-layer"), example, file, bench.cpu
    )
    whole = signal_to_noise(run.trial.steps[0][key], run.steps[0][key])
    for layer, segment in Explainer(symptom, only_defects=True).layers():
        is_real = whole - MADE_UP_FOR < layer.cost < whole + HARMLESS
        if is_real and layer.added < BROKEN_BELOW and str(layer.fault).startswith(DEFECTS):
            return layer, segment
    return None


def _finding(layer: Layer, segment: Segment) -> Finding:
    text = f"the layer {layer.name} is broken, by {layer.fault}"
    finding = Finding("value", layer.name, text, node=layer.node, cause="broken-layer").with_rows(
        noise=f"{layer.added:g} dB at its result, {layer.cost:g} dB at the output",
        node=describe_node(Culprit(segment.node, segment.origin)),
        source=describe_source(segment.origin),
        next=CONVERT_AGAIN,
    )
    return replace(finding, source=segment.origin.source, diagnosis=Diagnosis(layers=(layer,)))
