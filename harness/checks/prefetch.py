"""PyTorch's side of the first generated inputs, worked out while the file is still being made."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from harness.checks.budget import given_inputs, planned, usual_count
from harness.core.job import Job
from harness.model.behaviour import CALLS
from harness.model.inputs.call import fingerprint
from harness.model.spill import SpillFile
from harness.reference.generate.shrink import Calls
from harness.reference.generate.space import Space
from harness.reference.trials import Reference, Trial

_KEPT_BYTES = 2**20  # of one input's results; larger ones wait on disk
_MOST_BYTES = 2**31  # of all


class Prefetch:
    """A search that takes another course finds nothing here, and runs the model itself."""

    def __init__(self) -> None:
        self._ready: dict[object, Callable[[], Trial | None]] = {}
        self._room = _MOST_BYTES
        self.keeps = False  # for the next View of the same file

    def prepare(self, reference: Reference, job: Job, has_time: Callable[[], bool]) -> None:
        space, runner = Space(reference, CALLS if reference.is_stateful else 1), reference.runner()
        most = min(usual_count(reference, space), job.examples or _MOST_BYTES)
        given = given_inputs(reference)
        for _, candidate in zip(range(most), planned(space), strict=False):
            if self._room < 0 or not has_time():
                return
            if (key := fingerprint(candidate.calls)) not in self._ready and key not in given:
                trial = reference.attempt(candidate.calls, runner, reference.generated_label)
                if trial is None and candidate.plan:
                    space.note_refusal(candidate.plan)
                self._keep(key, trial)

    def get(self, calls: Calls, attempt: Callable[[], Trial | None]) -> Trial | None:
        key = fingerprint(calls) if self._ready or self.keeps else None
        if ready := (self._ready.get if self.keeps else self._ready.pop)(key, None):
            return ready()
        trial = attempt()
        if self.keeps and self._room > 0:
            self._keep(key, trial)
        return trial

    def _keep(self, key: object, trial: Trial | None) -> None:
        self._room -= _bytes_of(trial)
        self._ready[key] = _put_away(trial)


def _bytes_of(trial: Trial | None) -> int:
    return sum(e.value.nbytes for step in trial.steps for e in step.values()) if trial else 0


def _put_away(trial: Trial | None) -> Callable[[], Trial | None]:
    if trial and _bytes_of(trial) > _KEPT_BYTES:
        with suppress(OSError):
            shelf = SpillFile(expected.value for step in trial.steps for expected in step.values())
            # Until it is calibrated its noise is all zero, and takes no memory either.
            steps = [{k: replace(e, value=e.noise) for k, e in s.items()} for s in trial.steps]
            return partial(_taken_down, replace(trial, steps=steps), shelf)
    return lambda: trial


def _taken_down(trial: Trial, shelf: SpillFile) -> Trial:
    values = iter(shelf.copies())
    steps = [{k: replace(e, value=next(values)) for k, e in step.items()} for step in trial.steps]
    return replace(trial, steps=steps)
