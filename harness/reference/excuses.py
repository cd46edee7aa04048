"""Further runs of PyTorch, made only where a file differs, that may explain the difference."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from harness.core.arrays import Array, is_float
from harness.core.schema import Key
from harness.model.behaviour import Behaviour
from harness.model.inputs.call import Call
from harness.reference.runs import CallResult, Runner
from harness.verdict.compare import Comparison
from harness.verdict.criteria import Measure
from harness.verdict.rows import as_noise
from harness.verdict.tolerance import (
    Expected,
    distance_between,
    is_plainly_right,
    with_slack,
    with_spread,
)

Steps = list[dict[Key, Expected]]

_MOST_PAIRS, _ROUGH_RUNS = 8, 6
_FEW_STEPS = 0.25  # of what it does to move every element by a step


def excuse(
    calls: Sequence[Call],
    known: Steps,
    actuals: Sequence[Mapping[Key, Array]],
    measure: Measure,
    runner: Runner,
    behaviour: Behaviour,
    seed: int,
) -> Steps:
    """`known`, with what those runs show. Perturbed runs are added while they explain more."""
    steps = [dict(step) for step in known]
    places = [
        (n, key)
        for n, step in enumerate(steps[: len(actuals)])
        for key in step
        if key in actuals[n]
    ]

    def differences() -> dict[tuple[int, Key], Comparison]:
        pairs = (((n, key), steps[n][key], actuals[n][key]) for n, key in places)
        doubtful = (
            p for p in pairs if not (measure.of(p[0][1]).uses_noise and is_plainly_right(*p[1:]))
        )
        found = {place: measure.compare(place[1], ours, theirs) for place, ours, theirs in doubtful}
        return {place: comparison for place, comparison in found.items() if comparison.wrong}

    def results(runs: list[list[CallResult]], n: int, key: Key) -> list[Array]:
        reached = (run[n].values for run in runs if n < len(run) and key in run[n].values)
        return [
            as_noise(known[n], run)[key] if known[n][key].is_row_set else run[key]
            for run in reached
        ]

    left = differences()
    if wanting := [place for place, comparison in left.items() if comparison.wants_slack]:
        precision, runs = measure.similar.precision if measure.similar else "full", []
        for number in range(_ROUGH_RUNS):
            runs += runner.run_rough(calls, seed + number, precision)
            if behaviour.work.is_large or number + 1 == _ROUGH_RUNS:  # there, each run is costly
                for n, key in wanting:
                    steps[n][key] = with_slack(steps[n][key], results(runs, n, key))
                if (left := differences()).keys().isdisjoint(wanting):
                    break
    places = [(n, key) for n, key in left if measure.similar is not measure.of(key)]
    if places and behaviour.work.quantizes:
        runs = runner.run_stepped(calls, seed)
        for n, key in places:
            moved = functools.reduce(with_spread, results(runs, n, key), steps[n][key])
            steps[n][key] = _with_ties(moved, actuals[n][key]) or steps[n][key]
    patience, idle = 1 if behaviour.work.is_large else 3, 0
    wrong = sum(comparison.wrong for comparison in differences().values())
    for pair in range(_MOST_PAIRS):
        if not wrong or idle == patience:
            break
        runs = runner.run_perturbed(calls, seed, pair)
        for n, key in places:
            steps[n][key] = functools.reduce(with_spread, results(runs, n, key), steps[n][key])
        before, wrong = wrong, sum(comparison.wrong for comparison in differences().values())
        idle = idle + 1 if wrong > before * 0.9 else 0
    return steps


def _with_ties(moved: Expected, actual: Array) -> Expected | None:
    """A few ties may fall the other way. None if most elements moved, as by a wrong zero point."""
    spread = moved.spread
    if spread is None or not spread.any() or actual.shape != moved.value.shape:
        return None
    if is_float(moved.value.dtype):  # steps of opposite sign cancel at some elements
        spread = np.maximum(spread, np.median(spread[spread > 0]))
    is_few = distance_between(moved.value, actual).mean() < _FEW_STEPS * spread.mean()
    return replace(moved, spread=spread) if is_few else None
