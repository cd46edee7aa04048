"""Choosing the Tolerances for a case and its file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from harness.artifact.storage.reading import load_graph
from harness.core.errors import unknown
from harness.core.job import Bound, Job
from harness.core.schema import Key
from harness.core.scores import THRESHOLDS
from harness.model.behaviour import named_results
from harness.precision.stored import precision_of
from harness.reference.trials import Reference
from harness.verdict.tolerance import Fixed, Similar, Tolerances


def tolerances_for(job: Job, reference: Reference, given: Path | None) -> Tolerances:
    """`given` is the finished file under test, which may hold its weights in lower precision."""
    precision = job.precision or (precision_of(load_graph(given), reference) if given else "full")
    similar = None
    if precision in THRESHOLDS:
        similar = Similar(precision, replace(THRESHOLDS[precision], **job.thresholds))
    rtol, atol = (_by_value(bound, reference) for bound in (job.rtol, job.atol))
    return Tolerances({k: Fixed(rtol.get(k, 0.0), atol.get(k, 0.0)) for k in rtol | atol}, similar)


def _by_value(bound: Bound, reference: Reference) -> dict[Key, float]:
    """From one number for all values, or numbers by name."""
    keys = named_results(reference.model, reference.behaviour)
    if not isinstance(bound, Mapping):
        everything = [Key("user", source) for source in reference.behaviour.outputs]
        everything += reference.behaviour.written
        return {} if bound is None else dict.fromkeys(everything, bound)
    for name in bound.keys() - keys.keys():
        raise unknown("output in rtol or atol", name, keys)
    return {keys[name]: number for name, number in bound.items()}
