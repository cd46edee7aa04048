"""Both sides' boxes on a detector's real pictures, for the report. They decide nothing."""

from collections.abc import Iterator

from harness.checks.observed import Observed
from harness.core.schema import Key
from harness.core.scores import Detections
from harness.model.inputs.media import as_png
from harness.model.tensors import view_as_array

_MOST_PICTURES = 4


def detections(seen: Observed) -> Iterator[Detections]:
    """On the user's pictures, or else on the example."""
    decode, key = seen.model.case.fitting.boxes, Key("user", seen.behaviour.outputs[0])
    real = seen.runs[1 : 1 + len(seen.reference.samples)] or seen.runs[:1]
    for run in real[:_MOST_PICTURES] if decode else ():
        expected, actual = run.trial.steps[0][key].value, run.steps and run.steps[0].get(key)
        if decode and getattr(actual, "shape", None) == expected.shape:
            planes = view_as_array(next(iter(run.trial.call.tensors().values())))[0]
            sides = (tuple(decode(side[0])) for side in (expected, run.steps[0][key]))
            yield Detections(run.trial.label, as_png(planes), planes.shape[:0:-1], *sides)
