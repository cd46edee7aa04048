"""The one judge of whether results agree. docs/reference/verdict.md has its rules in order."""

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from harness.core.arrays import Array, is_float, same_bits
from harness.core.findings import Code
from harness.core.schema import Key
from harness.verdict.compare import SIDES, Comparison, Sides, compare
from harness.verdict.constants import CLEAR, FEW, LITTLE
from harness.verdict.expected import (
    Expected,
    distance_between,
    has_content,
    with_noise,
    with_slack,
    with_spread,
)
from harness.verdict.rows import as_noise
from harness.verdict.similarity import compare_as_a_whole
from harness.verdict.tolerance import Similar, Tolerance, Tolerances, is_plainly_right
from harness.verdict.variants import BIT_WIDTH, KERNELS, NEAR_TIES, ROUNDING, Rerun, Run, Variant

Place = tuple[int, Key]  # the number of a call, from 0, and a value

_PATIENCE = 3  # runs in a row that explain little


def judge_value(
    expected: Expected, actual: Array, tolerance: Tolerance = None, sides: Sides = SIDES
) -> Comparison:
    """Every comparison of two results comes down to this."""
    rules = {*expected.explained_by, *["left out"] * bool(np.any(expected.ignored))}
    if isinstance(tolerance, Similar):
        found = compare_as_a_whole(expected, actual, tolerance, sides)
        rules.add("similarity")
    else:
        found = compare(expected, actual, tolerance, sides)
    return replace(found, explained_by=found.explained_by | rules) if rules else found


def error_ratio(expected: Expected | Array, actual: Array, tolerance: Tolerance = None) -> float:
    """The largest error over its tolerance. Above 1, they differ."""
    if not isinstance(expected, Expected):
        if same_bits(expected, actual):
            return 0.0
        expected = with_noise(expected, expected, [])
    return judge_value(expected, actual, tolerance).ratio


@dataclass(frozen=True)
class Difference:
    """How the file is wrong on one input, from `call` 1 on. `key` is None if it failed to run."""

    code: Code
    key: Key | None
    call: int
    comparison: Comparison = field(default_factory=Comparison)

    @property
    def ratio(self) -> float:
        return self.comparison.ratio or np.inf


@dataclass
class Verdict:
    """On the results of each call of one input. A value is compared when it is first asked for."""

    expected: list[dict[Key, Expected]]
    actual: Sequence[Mapping[Key, Array]]
    tolerances: Tolerances
    failure: Code | None = None
    left_out: Collection[Key] = ()
    compared: dict[Place, Comparison] = field(default_factory=dict)

    def of(self, number: int, key: Key) -> Comparison:
        if key not in self.actual[number]:
            return Comparison("missing-output", "is not returned by the file")
        if (number, key) not in self.compared:
            pair = self.expected[number][key], self.actual[number][key]
            self.compared[number, key] = judge_value(*pair, self.tolerances.of(key))
        return self.compared[number, key]

    def in_doubt(self, number: int, key: Key) -> Comparison | None:
        """None if it is plainly right, which is far quicker to tell."""
        actual = self.actual[number].get(key)
        expected, is_measured = self.expected[number][key], self.tolerances.of(key) is None
        is_right = actual is not None and is_measured and is_plainly_right(expected, actual)
        return None if is_right else self.of(number, key)

    def is_informative(self, number: int, key: Key) -> bool:
        """Only agreement counts. If it needed no variant, those may be of any size."""
        if not has_content(self.expected[number][key]):
            return False
        found = self.in_doubt(number, key)
        return not (found and (found.code or (found.weakness and found.excused)))

    @property
    def places(self) -> list[Place]:
        """An output must be there. State that is not is another check's matter."""
        steps = enumerate(zip(self.expected, self.actual, strict=False))
        places = ((n, k) for n, (step, got) in steps for k in step if k in got or k.role == "user")
        return [(number, key) for number, key in places if key not in self.left_out]

    @functools.cached_property
    def differences(self) -> list[Difference]:
        """Those of the first call that has any, since later calls only inherit them."""
        found: list[Difference] = []
        for number, key in self.places:
            if found and number >= found[0].call:
                break
            if (comparison := self.in_doubt(number, key)) and comparison.code:
                code = "state" if key.role != "user" or number else comparison.code
                found.append(Difference(code, key, number + 1, comparison))
        if self.failure and not found:
            return [Difference(self.failure, None, len(self.actual) + 1)]
        return found


def judge(
    expected: Sequence[Mapping[Key, Expected]],
    actual: Sequence[Mapping[Key, Array]],
    tolerances: Tolerances,
    failure: Code | None = None,
    left_out: Collection[Key] = (),
    rerun: Rerun | None = None,
) -> Verdict:
    """With `rerun`, variants are run for as long as they explain more of a difference, and the
    verdict's `expected` has what they showed."""
    verdict = Verdict([*map(dict, expected)], actual, tolerances, failure, left_out)
    if rerun:
        _Explainer(verdict, rerun).explain()
    return verdict


class _Explainer:
    def __init__(self, verdict: Verdict, rerun: Rerun) -> None:
        self._verdict, self._rerun = verdict, rerun

    def explain(self) -> None:
        verdict, rerun = self._verdict, self._rerun
        self._add_bit_width([*self._wrong(verdict.places)])
        left = self._wrong(verdict.places)
        places = [p for p in left if not isinstance(verdict.tolerances.of(p[1]), Similar)]
        if wanting := [place for place in places if verdict.of(*place).wants_slack]:
            self._add_slack(wanting, KERNELS)
        places = [*self._wrong(places)]
        runs = [run for _, run in rerun(NEAR_TIES, 0)] if places else []
        for n, key in places if runs else ():
            moved = functools.reduce(
                with_spread, self._results(runs, n, key), verdict.expected[n][key]
            )
            if tied := _with_ties(moved, verdict.actual[n][key]):
                self._take(n, key, tied, NEAR_TIES)
        idle, wrong = 0, sum(self._wrong(places).values())
        for number in range(ROUNDING.runs):
            # To give up early on a near miss would save time at the price of a false alarm.
            is_hopeless = rerun.is_costly and any(verdict.of(*p).ratio >= CLEAR for p in places)
            if not wrong or idle >= (1 if is_hopeless else _PATIENCE):
                break
            for variant, run in rerun(ROUNDING, number):
                for n, key in places:
                    for result in self._results([run], n, key):
                        self._take(n, key, with_spread(verdict.expected[n][key], result), variant)
            before, wrong = wrong, sum(self._wrong(places).values())
            idle = idle + 1 if wrong > before * (1 - LITTLE) else 0

    def _add_bit_width(self, places: list[Place]) -> None:
        """These runs are the file's own graph, so their rows are in order already."""
        for number in range(_PATIENCE + 1 if self._rerun.is_costly else BIT_WIDTH.runs):
            if not self._wrong(places) or not (runs := [*self._rerun(BIT_WIDTH, number)]):
                return
            for (variant, run), (n, key) in itertools.product(runs, places):
                if n < len(run) and key in run[n]:
                    moved = with_spread(self._verdict.expected[n][key], run[n][key])
                    is_whole = isinstance(self._verdict.tolerances.of(key), Similar)
                    self._take(n, key, moved if is_whole else _evened(moved), variant)

    def _add_slack(self, places: list[Place], variant: Variant) -> None:
        runs: list[Run] = []
        for number in range(variant.runs):
            runs += [run for _, run in self._rerun(variant, number)]
            for n, key in places:
                known = self._verdict.expected[n][key]
                self._take(n, key, with_slack(known, self._results(runs, n, key)), variant)
            if not self._wrong(places):
                return

    def _take(self, number: int, key: Key, widened: Expected, variant: Variant) -> None:
        """The variant is named only where it leaves fewer elements wrong."""
        verdict = self._verdict
        before, verdict.expected[number][key] = verdict.of(number, key).wrong, widened
        del verdict.compared[number, key]
        if verdict.of(number, key).wrong < before:
            names = widened.explained_by | {variant.name}
            verdict.expected[number][key] = replace(widened, explained_by=names)
            verdict.compared[number, key] = replace(verdict.of(number, key), explained_by=names)

    def _wrong(self, places: list[Place]) -> dict[Place, int]:
        found = {place: self._verdict.in_doubt(*place) for place in places}
        return {place: one.wrong for place, one in found.items() if one and one.wrong}

    def _results(self, runs: Sequence[Run], number: int, key: Key) -> list[Array]:
        known = self._verdict.expected[number]
        reached = (run[number] for run in runs if number < len(run) and key in run[number])
        return [as_noise(known, run)[key] if known[key].is_row_set else run[key] for run in reached]


def _with_ties(moved: Expected, actual: Array) -> Expected | None:
    """A few ties may fall the other way. None if most elements moved, as by a wrong zero point."""
    spread = moved.spread
    if spread is None or not spread.any() or actual.shape != moved.value.shape:
        return None
    moved = _evened(moved)
    step = np.asarray(moved.spread).mean()
    is_few = distance_between(moved.value, actual).mean() < FEW * step
    return moved if is_few else None


def _evened(moved: Expected) -> Expected:
    """Steps of opposite sign cancel at some elements."""
    if (spread := moved.spread) is None or not (is_float(moved.value.dtype) and spread.any()):
        return moved
    return replace(moved, spread=np.maximum(spread, np.median(spread[spread > 0])))
