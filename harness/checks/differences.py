"""How a file differs from its model on one input, and on all that a search tried."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from harness.checks.file_runs import FileRun
from harness.checks.outcome import Evidence, title
from harness.core.arrays import Array
from harness.core.findings import Code
from harness.core.progress import found_so_far
from harness.core.schema import Key, Schema
from harness.model.inputs.axes import Axis, Sizes, sizes_in
from harness.reference.trace import Side, Trace
from harness.verdict.compare import Comparison
from harness.verdict.criteria import Measure
from harness.verdict.tolerance import Expected, has_content, is_plainly_right

_GROSS = 3  # times the allowance; a stretched example is not quite real data


@dataclass(frozen=True)
class Difference:
    """How the file is wrong on one input. `key` is None if it failed to run."""

    code: Code
    key: Key | None
    call: int
    comparison: Comparison = field(default_factory=Comparison)


@dataclass(frozen=True)
class Failure:
    """`extreme` says why the input is not plausible, if it is not."""

    run: FileRun
    difference: Difference
    extreme: str | None
    unshrunk: "Failure | None" = None
    is_by_size: bool = False
    is_branched: bool = False

    @property
    def evidence(self) -> Evidence:
        comparison = self.difference.comparison
        is_gross = (
            comparison.is_gross
            or self.is_branched
            or (self.is_by_size and comparison.excess > _GROSS)
        )
        unshrunk = self.unshrunk.evidence if self.unshrunk else None
        return Evidence(
            self.run,
            self.difference.key,
            self.difference.call,
            is_gross=is_gross,
            unshrunk=unshrunk,
        )


@dataclass
class SearchResult:
    """`compared` and `discarded` count all inputs; the `plausible` counts leave out extremes.

    `reached` and `sizes` are those of the compared inputs, and `refused` the sides at which the
    model raises. An `informative` value was compared in earnest, and a `nonzero` one not only at 0.
    """

    failures: list[Failure] = field(default_factory=list)
    compared: int = 0
    discarded: int = 0
    plausible_compared: int = 0
    plausible_discarded: int = 0
    excused: int = 0
    reached: Trace = field(default_factory=Trace)
    refused: set[Side] = field(default_factory=set)
    sizes: list[Sizes] = field(default_factory=list)
    informative: set[Key] = field(default_factory=set)
    nonzero: set[Key] = field(default_factory=set)
    out_of_reach: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: str | None = None

    def note(self, run: FileRun, measure: Measure, axes: Sequence[Axis]) -> None:
        """What a compared input adds to the coverage and the evidence."""
        if run.steps:
            self.reached.add(run.trial.trace or Trace())
            self.sizes.append(sizes_in(axes, run.trial.call))
        for step, actuals in zip(run.trial.steps, run.steps, strict=False):
            for key in step.keys() & actuals.keys() - self.nonzero:
                if has_content(step[key]) and _says_much(measure, key, step[key], actuals[key]):
                    self.informative.add(key)
                    self.nonzero.update([key] * has_content(step[key], but_zeros=True))


def differences(
    run: FileRun, measure: Measure, left_out: Collection[Key] = ()
) -> tuple[list[Difference], int]:
    """The first call on which each value is wrong, and the number of elements excused."""
    found: dict[Key | None, Difference] = {}
    excused = 0
    for call, (step, actuals) in enumerate(zip(run.trial.steps, run.steps, strict=False), 1):
        for key, expected in step.items():
            if key in found or key in left_out or (key not in actuals and key.role != "user"):
                continue
            comparison = Comparison("missing-output", "is not returned by the file")
            if key in actuals:
                if measure.of(key).uses_noise and is_plainly_right(expected, actuals[key]):
                    continue
                comparison = measure.compare(key, expected, actuals[key])
            excused += comparison.excused
            if comparison.code:
                is_state = key.role != "user" or call > 1
                found[key] = Difference(
                    "state" if is_state else comparison.code, key, call, comparison
                )
        if found:
            break  # later calls only inherit it
    if run.failure and not found:
        found[None] = Difference(run.failure.code, None, len(run.steps) + 1)
    return list(found.values()), excused


def tell_early(run: FileRun, difference: Difference, schema: Schema) -> None:
    if difference.key:
        what = f"{title(difference.key, schema)} {difference.comparison.headline}"
    else:
        what = run.failure.headline if run.failure else difference.code
    found_so_far(f"{what} ({run.trial.label})")


def _says_much(measure: Measure, key: Key, expected: Expected, actual: Array) -> bool:
    """Only agreement counts. If it needed none of PyTorch's noise, that may be of any size."""
    if measure.of(key).uses_noise and is_plainly_right(expected, actual):
        return True
    comparison = measure.compare(key, expected, actual)
    return not comparison.code and not (comparison.weakness and comparison.excused)
