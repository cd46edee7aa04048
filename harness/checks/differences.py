"""How a file differs from its model on one input, and on all that a search tried."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.checks.file_runs import FileRun
from harness.checks.outcome import Evidence, title
from harness.core.arrays import is_float
from harness.core.progress import found_so_far
from harness.core.schema import Key, Schema
from harness.model.inputs.axes import Axis, Sizes, sizes_in
from harness.reference.trace import Side, Trace
from harness.reference.trials import Trial
from harness.verdict.constants import GROSS
from harness.verdict.expected import has_content
from harness.verdict.judge import Difference, Verdict, error_ratio
from harness.verdict.severity import Doubt


@dataclass(frozen=True)
class Failure:
    """With a `doubt`, it is only a warning."""

    run: FileRun
    difference: Difference
    doubt: Doubt | None
    unshrunk: "Failure | None" = None

    @property
    def evidence(self) -> Evidence:
        wrong, unshrunk = self.difference, self.unshrunk.evidence if self.unshrunk else None
        return Evidence(self.run, wrong.key, wrong.call, unshrunk=unshrunk)


@dataclass
class SearchResult:
    """`compared` and `discarded` count all inputs; the `plausible` counts leave out extremes.

    `reached` and `sizes` are those of the compared inputs, and `refused` the sides at which the
    model raises. An `informative` value was compared in earnest, and a `nonzero` one not only at 0.
    `response` is how far any input has moved a value from the example's, as an error ratio.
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
    response: dict[Key, float] = field(default_factory=dict)
    out_of_reach: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: str | None = None
    is_cut_short: bool = False  # by the budget
    is_undecided: bool = False  # on an input that had shown a difference

    def note_response(self, example: Trial, trial: Trial) -> None:
        """For a plausible input."""
        for key, usual in example.steps[0].items():
            if self.response.get(key, 0) < GROSS and (other := trial.steps[0].get(key)):
                is_alike = other.value.shape == usual.value.shape and is_float(usual.value.dtype)
                if is_alike and trial.sizes == example.sizes:
                    ratio = error_ratio(usual.value, other.value)
                    self.response[key] = max(self.response.get(key, 0), ratio)

    @property
    def deaf(self) -> set[Key]:
        return {key for key, ratio in self.response.items() if 0 < ratio < GROSS}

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
