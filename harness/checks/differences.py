"""How a file differs from its model on one input, and on all that a search tried."""

from collections.abc import Collection
from dataclasses import dataclass, field

from harness.checks.file_runs import FileRun
from harness.checks.outcome import Evidence
from harness.core.findings import Code
from harness.core.measure.compare import Comparison
from harness.core.measure.criteria import Measure
from harness.core.measure.tolerance import is_plainly_right
from harness.core.schema import Key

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

    @property
    def evidence(self) -> Evidence:
        is_gross = self.is_by_size and self.difference.comparison.excess > _GROSS
        unshrunk = self.unshrunk.evidence if self.unshrunk else None
        return Evidence(
            self.run,
            self.difference.key,
            self.difference.call,
            is_gross_by_size=is_gross,
            unshrunk=unshrunk,
        )


@dataclass
class SearchResult:
    """`compared` and `discarded` count all inputs; the `plausible` counts leave out extremes."""

    failures: list[Failure] = field(default_factory=list)
    compared: int = 0
    discarded: int = 0
    plausible_compared: int = 0
    plausible_discarded: int = 0
    excused: int = 0
    notes: list[str] = field(default_factory=list)
    skipped: str | None = None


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
