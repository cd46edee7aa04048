"""The inputs of a test kit, each with what PyTorch gives and the tolerance that holds for it."""

from collections.abc import Iterator, Sequence, Set
from math import inf
from typing import Any, NamedTuple

import numpy as np

from harness.checks.budget import candidates, steering_runs
from harness.checks.file_runs import FileRun
from harness.checks.input_classes import class_of, class_of_size
from harness.checks.observed import Observed
from harness.core.arrays import Array, is_float, numpy_dtype
from harness.core.providers import REAL_HALF
from harness.core.schema import Key, Port
from harness.model.behaviour import CALLS
from harness.reference.generate.space import Space
from harness.reference.generate.steering import Steering
from harness.reference.trace import Side, Trace
from harness.reference.trials import Trial
from harness.report.kit.check import fault_in
from harness.report.kit.folder import DataSet
from harness.verdict.constants import LITTLE, MANY, PREDICTED
from harness.verdict.expected import Expected, distance_between, magnitude, mask_values
from harness.verdict.severity import ERROR_FROM
from harness.verdict.tolerance import Similar, allowed_with_ignored

_MOST_BYTES = 2**26  # of generated inputs with their results


class _Input(NamedTuple):
    """A difference on it is an error from `factor` times the tolerance. One that `is_needed` goes
    in whatever its size, and one that `is_judged` even if the file is wrong on it."""

    trial: Trial
    factor: float
    is_needed: bool = True
    is_judged: bool = True


def data_sets(seen: Observed, failing: Sequence[Trial]) -> Iterator[DataSet]:
    """Those on which the file is wrong here come first, and then the given ones. `seen` is the file
    as shipped, on the CPU."""
    rounding, room = _Rounding(seen) if seen.tolerances.similar else None, _MOST_BYTES
    runs_here = bool(seen.runs[0].steps)
    with seen.judging() as run_on:
        for trial, factor, is_needed, is_judged in _inputs(seen, failing):
            size = trial.call.numel() * 4 + sum(e.value.size * 12 for e in trial.steps[0].values())
            if factor == inf or (size > room and not is_needed):
                continue
            room -= size
            run = run_on(trial)
            wrong = [d.call for d in run.verdict(seen.tolerances).differences]
            noise = rounding.of(run) if rounding else [{} for _ in run.feeds]
            for number in range(min([len(run.feeds), *wrong])):
                if (one := _data_set(seen, run, number, noise[number], factor)) is None:
                    continue
                if number + 1 in wrong:
                    yield from [one] * (is_judged or not runs_here)
                # The script has fewer rules than the judge, and must not fail what that passes.
                elif (is_judged and failing and rounding) or _passes(one, run, number, seen):
                    yield one


def _inputs(seen: Observed, failing: Sequence[Trial]) -> Iterator[_Input]:
    reference, reached = seen.reference, Trace()
    pinned = {axis.symbol for run in seen.runs for axis in run.frozen}
    calls, runner = CALLS if reference.is_stateful else 1, reference.runner()
    space = Space(reference, calls, pinned, seen.spans())

    def factor_of(trial: Trial, aim: Set[Side]) -> float:
        doubt = class_of(trial, reference, space, aim) or class_of_size(trial, space)
        return max(ERROR_FROM[doubt.rule], 1) if doubt else 1

    given = {id(trial.call): trial for trial in reference.trials}
    for trial in {id(t.call): t for t in failing if id(t.call) not in given}.values():
        factor = factor_of(trial, trial.trace.sides if trial.trace else set())
        yield _Input(trial, 1 if factor == inf else factor)
    for trial in given.values():
        reached.add(trial.trace or Trace())
        yield _Input(trial, 1)
    if seen.job.examples == 0:
        return
    steering = Steering(reference, space, reached, steering_runs(reference))
    is_sharp = seen.tolerances.is_elementwise
    for candidate in candidates(reference, space, steering, seen.job, is_sharp):
        if made := reference.attempt(candidate.calls, runner, reference.generated_label):
            if (factor := factor_of(made, candidate.sides)) < inf:
                reached.add(made.trace or Trace())
            yield _Input(reference.at_usual_scale(made), factor, bool(candidate.sides), False)
        elif candidate.plan:
            space.note_refusal(candidate.plan)


class _Rounding:
    """What rounding does to a half or quantized file's results: how far they are from its own
    graph's without it, on the CPU and in real half arithmetic. A fault of the graph is in both."""

    def __init__(self, seen: Observed) -> None:
        exact = next((view for view in seen.views if view.view.file), None)
        half = next((view for view in seen.views if view.provider == REAL_HALF), None)
        self._exact, self._half = (view and view.kept_open() for view in (exact, half))
        self._usual: dict[Key, float] = {}

    def of(self, run: FileRun) -> list[dict[Key, Array]]:
        exact = self._exact(run.trial).steps if self._exact else []
        half = self._half(run.trial).steps if self._half else []
        noise: list[dict[Key, Array]] = [{} for _ in run.trial.steps]
        for number, step in enumerate(run.trial.steps):
            for key, known in step.items():
                own = exact[number].get(key) if number < len(exact) else known.value
                rounded = (
                    steps[number].get(key) for steps in (run.steps, half) if number < len(steps)
                )
                noise[number][key] = self._spread(key, known, own, [*rounded])
        return noise

    def _spread(self, key: Key, known: Expected, own: Any, rounded: list[Any]) -> Array:
        value = known.value
        if not is_float(value.dtype):
            return np.full(value.shape, LITTLE**0.5 / PREDICTED)  # as a share of the elements
        spread = np.zeros(value.shape)
        for other in rounded:
            if np.shape(other) == np.shape(own) == value.shape:
                apart = distance_between(own, other)
                spread = np.maximum(spread, np.where(np.isfinite(apart) & _counts(known), apart, 0))
        size, counts = np.nan_to_num(magnitude(value)), _counts(known)
        mean, signal = _root_mean_square(spread), _root_mean_square(size[counts])
        # A few elements, or a plain input, may round well by luck here and not on another device.
        self._usual[key] = max(self._usual.get(key, 0), mean)
        least = self._usual[key] if value.size < MANY else 0
        share = max(mean / signal if signal else 0, float(np.finfo(np.float16).eps))
        return np.maximum(np.maximum(spread, least), size * share)


def _root_mean_square(array: Array) -> float:
    return float(np.sqrt(np.mean(array**2))) if array.size else 0


def _counts(known: Expected) -> Array:
    """Neither ignored nor a mask's value."""
    value, ignored = known.value, False if known.ignored is None else known.ignored
    is_a_mask = is_float(value.dtype) and mask_values(value, magnitude(value))
    return ~np.broadcast_to(is_a_mask | ignored, value.shape)


def _data_set(
    seen: Observed, run: FileRun, number: int, noise: dict[Key, Array], factor: float
) -> DataSet | None:
    expected, allowed, rules = {}, {}, {}
    for port in seen.schema.outputs:
        rule: dict[str, Any] = {}
        if (known := run.trial.steps[number].get(port.key)) is None:  # the model has no such output
            if number >= len(run.steps):
                return None
            value = run.steps[number][port.key]
            bound = np.full(value.shape, np.inf)
        elif isinstance(tolerance := seen.tolerances.of(port.key), Similar):
            most = PREDICTED * noise[port.key]
            value, bound = _as_the_port(known, port), np.where(_counts(known), most, np.inf)
            rule["as_a_whole"] = True
        else:
            value = _as_the_port(known, port) if known.is_number else known.value
            bound = allowed_with_ignored(known, tolerance)
        if known and known.is_row_set:
            rule["rows"] = int(known.is_batch_of_sets)
        expected[port.name], rules[port.name] = value, rule
        allowed[port.name] = np.asarray(bound * factor)
    label = run.trial.label + f", call {number + 1}" * (len(run.trial.calls) > 1)
    return DataSet(label, run.feeds[number], expected, allowed, rules)


def _as_the_port(known: Expected, port: Port) -> Array:
    with np.errstate(over="ignore"):
        return known.value.astype(numpy_dtype(port.dtype)) if port.dtype else known.value


def _passes(one: DataSet, run: FileRun, number: int, seen: Observed) -> bool:
    return not any(
        fault_in(
            one.expected[p.name], one.allowed[p.name], run.steps[number][p.key], one.rules[p.name]
        )[0]
        for p in seen.schema.outputs
    )
