"""The user's own measure of the task, over the case's samples."""

import math
from collections.abc import Iterable, Mapping

from harness.checks.observed import Observed
from harness.checks.outcome import Evidence, Outcome, subject_of
from harness.core.arrays import Array
from harness.core.errors import UsageError, summarise
from harness.core.findings import Finding
from harness.core.schema import Key
from harness.core.wording import listed, name_of
from harness.model.isolation import isolated
from harness.model.tensors import as_tensor

METRIC = "metric"


def check_metric(seen: Observed) -> Outcome:
    job, outcome = seen.job, Outcome()
    runs = seen.runs[1 : 1 + len(seen.reference.samples)]
    name = name_of(job.metric).replace("lambda", "the metric")
    if not all(run.steps for run in runs):
        outcome.notes.append(f"{name} was not measured: the file does not run on every sample")
        return outcome
    try:
        ours = _score(seen, ({k: e.value for k, e in run.trial.steps[0].items()} for run in runs))
    except Exception as error:
        names = listed(subject_of(k, seen.reference) for k in runs[0].steps[0] if k.role == "user")
        raise UsageError(
            f"The metric fails on the model's outputs ({names}): {summarise(error)}"
        ) from error
    try:
        theirs = _score(seen, (run.steps[0] for run in runs))
    except Exception as error:
        outcome.add(
            Finding(
                "value", METRIC, f"{name} fails on the file: {summarise(error)}", cause="metric"
            )
        )
        return outcome
    text = f"{name} is {ours:.4g} in PyTorch and {theirs:.4g} in ONNX"
    outcome.notes.append(text)
    for way, loss, most in (
        ("drop", ours - theirs, job.max_drop),
        ("rise", theirs - ours, job.max_rise),
    ):
        if most is not None and loss > most and not math.isclose(loss, most):
            finding = Finding("value", METRIC, f"{text}; it may {way} by {most:g}", cause="metric")
            key = next(key for key in runs[0].steps[0] if key.role == "user")
            outcome.add(finding, Evidence(runs[0], key))
    return outcome


def _score(seen: Observed, results: Iterable[Mapping[Key, Array]]) -> float:
    assert seen.job.metric is not None
    outputs = [
        {subject_of(k, seen.reference): as_tensor(v) for k, v in some.items() if k.role == "user"}
        for some in results
    ]
    with isolated():
        score = float(seen.job.metric(outputs))
    if not math.isfinite(score):
        raise ValueError(f"it gives {score}")
    return score
