"""The variants of a run of the eager model, made when the judge asks for them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from harness.model.behaviour import Work
from harness.model.inputs.call import Call
from harness.reference.runs import CallResult, Runner
from harness.reference.trace import Tracer
from harness.verdict.variants import NEAR_TIES, ROUNDING, UNSPECIFIED, Run, Variant


@dataclass(frozen=True)
class Reruns:
    calls: Sequence[Call]
    runner: Runner
    work: Work
    seed: int
    precision: str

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
        else:
            yield variant, _values(runner.run_rough(calls, seed + number, self.precision))

    def with_half_digits(self) -> Run:
        return _values(self.runner.run_with_half_digits(self.calls))

    def decisions_within(self, share: float) -> int:
        tracer = Tracer(keeps_gaps=True)
        with suppress(Exception):
            self.runner.run_traced(self.calls, tracer)
        return sum(int((leeway < share).sum()) for leeway in tracer.leeways)


def _values(run: Sequence[CallResult]) -> Run:
    return [step.values for step in run]
