"""A View's runs, each with what its emulation says that rounding may do to it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from harness.checks.file_runs import FileRun, RunOn, run_file
from harness.core.errors import FaultError, UnsupportedError
from harness.precision.views import Emulation
from harness.reference.trials import Reference, Trial
from harness.verdict.bit_width import Usual, as_far, is_saturated
from harness.verdict.constants import SURE
from harness.verdict.judge import judge
from harness.verdict.tolerance import Tolerances
from harness.verdict.variants import BIT_WIDTH, NEAR_TIES, Run, Variant


@dataclass
class Emulated:
    run_on: RunOn
    emulation: Emulation
    reference: Reference
    tolerances: Tolerances
    usual: Usual = field(default_factory=Usual)

    def __call__(self, trial: Trial) -> FileRun:
        run = self.run_on(trial)
        is_real = self.reference.is_real(trial)
        tolerances = self.tolerances if is_real else self.tolerances.on_made_up_inputs
        steps = run.trial.steps if is_real else [*map(self.usual.applied, run.trial.steps)]
        verdict = run.verdict(tolerances)
        is_cut = is_real and is_saturated(
            verdict.of(*p).similarity for p in verdict.places if tolerances.similar
        )
        rerun = _Reruns(self.emulation, self.reference, run, np.inf if is_cut else 0)
        steps = judge(steps, run.steps, tolerances, rerun=rerun).expected
        if is_real and tolerances.similar:
            self.usual.note(steps[0])
        return replace(run, trial=replace(run.trial, steps=steps))


@dataclass(frozen=True)
class _Reruns:
    emulation: Emulation
    reference: Reference
    run: FileRun
    room: float

    @property
    def is_costly(self) -> bool:
        return self.reference.behaviour.work.is_large

    def __call__(self, variant: Variant, number: int) -> Iterator[tuple[Variant, Run]]:
        emulation, run = self.emulation, self.run
        with suppress(FaultError, UnsupportedError):
            if variant == BIT_WIDTH:
                is_coarse = number > 1 and emulation.decides
                stretch = (SURE if is_coarse else 1) * (1 + number * (-1) ** number / 100)
                session = emulation.runs(stretch, self.room)
                done = run_file(session, emulation.schema, self.reference, run.trial, True)
                steps: Run = [*done.steps]
                if emulation.is_relative:
                    steps = [*map(as_far, run.trial.steps, run.steps, steps)]
                yield NEAR_TIES if is_coarse else BIT_WIDTH, steps
