"""The variants of a run of the eager model, made when the judge asks for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.model.behaviour import Work
from harness.model.inputs.call import Call
from harness.reference.runs import CallResult, Runner
from harness.verdict.variants import KERNELS, NEAR_TIES, ROUNDING, UNSPECIFIED, Run, Variant


@dataclass(frozen=True)
class Reruns:
    calls: Sequence[Call]
    runner: Runner
    work: Work
    seed: int

    @property
    def is_costly(self) -> bool:
        return self.work.is_large

    def __call__(self, variant: Variant, number: int) -> Iterator[tuple[Variant, Run]]:
        runner, calls, seed = self.runner, self.calls, self.seed
        if variant == ROUNDING:
            for run, has_chosen in runner.run_perturbed(calls, seed, number):
                yield UNSPECIFIED if has_chosen else ROUNDING, _values(run)
        elif variant == NEAR_TIES:
            runs = runner.run_stepped(calls, seed) if self.work.quantizes else []
            yield from ((variant, _values(run)) for run in runs)
        elif variant == KERNELS:
            yield variant, _values(runner.run_rough(calls, seed + number))


def _values(run: Sequence[CallResult]) -> Run:
    return [step.values for step in run]
