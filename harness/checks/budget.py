"""How many inputs a search may try, and in which order they come."""

import math
import time
from collections.abc import Iterable, Iterator, Set
from itertools import chain, islice
from typing import NamedTuple

from harness.core.job import Job
from harness.model.inputs.call import fingerprint
from harness.reference.generate.shrink import Calls
from harness.reference.generate.space import Plan, Space
from harness.reference.generate.steering import Steering
from harness.reference.trace import Side
from harness.reference.trials import Reference

_DRAWN = 48  # inputs beyond the sweep, by default
_FEWEST, _ENOUGH = 12, 32
_HUGE, _FEWEST_IF_HUGE = 3 * 10**8, 4  # elements that a call writes
_BUDGET = 2 * 10**9  # in elements read; about what a CPU core reads in a few seconds
_BUDGET_FOR_ENOUGH = 7 * _BUDGET
_OPERATOR_COST, _OUTPUT_COST = 10**5, 100
_MOST_REPEATS = 200  # in a row, after which there is no new input to find
_MOST_STEERED, _MOST_STEERING_RUNS = 100, 600


class Candidate(NamedTuple):
    """An input comes from a `plan`, or was steered to take these `sides`."""

    calls: Calls
    plan: Plan | None = None
    sides: Set[Side] = frozenset()


def affordable(reference: Reference) -> int:
    return max(_FEWEST, _BUDGET // _cost(reference))


def usual_count(reference: Reference, space: Space) -> int:
    """Of planned inputs. Up to `_ENOUGH` get a larger budget, since fewer leave out patterns."""
    if reference.behaviour.work.elements_written > _HUGE:
        return _FEWEST_IF_HUGE
    if reference.behaviour.work.is_large and space.has_pictures:
        return min(len(space.sweep), _FEWEST)
    cost = _cost(reference)
    least = _ENOUGH if _ENOUGH * cost <= _BUDGET_FOR_ENOUGH else _FEWEST
    return min(len(space.sweep) * 4 // 3 + _DRAWN, max(least, _BUDGET // cost))


def planned(space: Space, plans: Iterable[Plan] | None = None) -> Iterator[Candidate]:
    return (Candidate([*map(space.render, plan)], plan) for plan in plans or space.plans())


def given_inputs(reference: Reference) -> set[object]:
    """The fingerprints of those that are not worth a second run, such as the second sizes."""
    trials = reference.trials if reference.behaviour.work.is_large else ()
    return {fingerprint(trial.calls) for trial in trials}


def _cost(reference: Reference) -> int:
    work, trial = reference.behaviour.work, reference.trials[0]
    outputs = sum(expected.value.size for expected in trial.steps[0].values())
    cost = work.elements_read + _OPERATOR_COST * work.operators + _OUTPUT_COST * outputs
    return max(cost * len(trial.calls), 1)


def steering_runs(reference: Reference) -> int:
    """Eager runs alone, which cost less than a comparison."""
    factor = 0.5 if reference.behaviour.work.is_large else 4
    return min(int(affordable(reference) * factor), _MOST_STEERING_RUNS)


def candidates(
    reference: Reference, space: Space, steering: Steering, job: Job, is_sharp: bool
) -> Iterator[Candidate]:
    """New inputs: from the plans, then steered to what those missed, then from the plans again.

    The steered ones are on top of the default budget, and at most a quarter of `examples`.
    Unless the comparison `is_sharp`, it is about rounding, which needs fewer and none steered.
    """
    usual = usual_count(reference, space)
    first, total = usual, job.examples or math.inf
    if job.examples:
        first = min(usual, job.examples - job.examples // 4)
    deadline, seen = time.monotonic() + (job.seconds or math.inf), {fingerprint([space.model.call])}

    given = given_inputs(reference)

    def new(some: Iterator[Candidate]) -> Iterator[Candidate]:
        repeats = 0
        while len(seen) <= total and repeats <= _MOST_REPEATS:
            # At least one input, however short the time.
            if (time.monotonic() > deadline and len(seen) > 1) or not (one := next(some, None)):
                return
            repeats = (
                repeats + 1 if (mark := fingerprint(one.calls)) in seen or mark in given else 0
            )
            if not repeats:
                seen.add(mark)
                yield one

    from_plans = planned(space)
    distant = (Candidate([space.at(sizes)]) for sizes in space.sizes.distant)
    steered = (Candidate([call], sides=sides) for call, sides in steering.inputs())
    for_rounding = planned(space, filter(space.tells_of_rounding, space.sweep))
    yield from islice(new(from_plans if is_sharp else for_rounding), first)
    most = max(usual // 8, 2) if reference.behaviour.work.is_large else _MOST_STEERED
    yield from islice(new(chain(distant, steered if is_sharp else ())), most)
    if job.examples or job.seconds:
        yield from new(from_plans)
