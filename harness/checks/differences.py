"""How a file differs from its model on one input, and on all that a search tried."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.checks.file_runs import FileRun
from harness.checks.outcome import Evidence, title
from harness.core.progress import found_so_far
from harness.core.schema import Key, Schema
from harness.model.inputs.axes import Axis, Sizes, sizes_in
from harness.reference.trace import Side, Trace
from harness.verdict.expected import has_content
from harness.verdict.judge import Difference, Verdict
from harness.verdict.severity import Doubt, is_beyond_rounding


@dataclass(frozen=True)
class Failure:
    """With a `doubt`, it is only a warning."""

    run: FileRun
    difference: Difference
    doubt: Doubt | None
    unshrunk: "Failure | None" = None
    is_by_size: bool = False
    is_branched: bool = False

    @property
    def evidence(self) -> Evidence:
        wrong, unshrunk = self.difference, self.unshrunk.evidence if self.unshrunk else None
        is_gross = self.is_branched or is_beyond_rounding(wrong.comparison, self.is_by_size)
        return Evidence(self.run, wrong.key, wrong.call, is_gross=is_gross, unshrunk=unshrunk)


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
    explained_by: set[str] = field(default_factory=set)
    reached: Trace = field(default_factory=Trace)
    refused: set[Side] = field(default_factory=set)
    sizes: list[Sizes] = field(default_factory=list)
    informative: set[Key] = field(default_factory=set)
    nonzero: set[Key] = field(default_factory=set)
    out_of_reach: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: str | None = None

    def note(self, run: FileRun, verdict: Verdict, axes: Sequence[Axis]) -> None:
        """What a compared input adds to the coverage and the evidence."""
        if run.steps:
            for expected in run.trial.steps[0].values():
                self.explained_by.update(["unordered rows"] * expected.is_row_set)
                self.explained_by.update(["left out"] * (expected.ignored is not None))
            self.reached.add(run.trial.trace or Trace())
            self.sizes.append(sizes_in(axes, run.trial.call))
        for number, (step, actuals) in enumerate(zip(run.trial.steps, run.steps, strict=False)):
            for key in step.keys() & actuals.keys() - self.nonzero:
                if verdict.is_informative(number, key):
                    self.informative.add(key)
                    self.nonzero.update([key] * has_content(step[key], but_zeros=True))


def tell_early(run: FileRun, difference: Difference, schema: Schema) -> None:
    if difference.key:
        what = f"{title(difference.key, schema)} {difference.comparison.headline}"
    else:
        what = run.failure.headline if run.failure else difference.code
    found_so_far(f"{what} ({run.trial.label})")
