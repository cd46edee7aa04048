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
from harness.core.schema import Port
from harness.model.behaviour import CALLS
from harness.reference.generate.space import Space
from harness.reference.generate.steering import Steering
from harness.reference.trace import Side, Trace
from harness.reference.trials import Trial
from harness.report.kit.check import compare, error_rms
from harness.report.kit.folder import DataSet
from harness.verdict.constants import LITTLE, PREDICTED
from harness.verdict.expected import Expected, magnitude, mask_values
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
    noise, room = _rounding_of(seen) if seen.tolerances.similar else {}, _MOST_BYTES
    runs_here = bool(seen.runs[0].steps)
    with seen.judging() as run_on:
        for trial, factor, is_needed, is_judged in _inputs(seen, failing):
            size = trial.call.numel() * 4 + sum(e.value.size * 12 for e in trial.steps[0].values())
            if factor == inf or (size > room and not is_needed):
                continue
            room -= size
            run = run_on(trial)
            wrong = [d.call for d in run.verdict(seen.tolerances).differences]
            for number in range(min([len(run.feeds), *wrong])):
                if (one := _data_set(seen, run, number, noise, factor)) is None:
                    continue
                if number + 1 in wrong:
                    yield from [one] * (is_judged or not runs_here)
                elif _passes(one, run, number, seen):  # the script has fewer rules than the judge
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


def _rounding_of(seen: Observed) -> dict[str, float]:
    """For each output of a half or quantized file, its largest relative error on the given inputs.
    The verdict has shown that to be rounding, and in real half arithmetic it is what a GPU has."""
    shares: dict[str, float] = {}
    for view in (view for view in seen.views if view is seen or view.provider == REAL_HALF):
        for run in (run for run in view.runs if run.steps):
            for port in seen.schema.outputs:
                known, actual = run.trial.steps[0].get(port.key), run.steps[0].get(port.key)
                if known and actual is not None and actual.shape == known.value.shape:
                    share = error_rms(known.value, actual, _counts(known)) / (_size(known) or 1)
                    shares[port.name] = max(
                        shares.get(port.name, 0), np.nan_to_num(share, posinf=0)
                    )
    return shares


def _counts(known: Expected) -> Array:
    spare = (
        mask_values(known.value, magnitude(known.value)) if is_float(known.value.dtype) else False
    )
    return ~np.broadcast_to(
        spare | (False if known.ignored is None else known.ignored), known.value.shape
    )


def _size(known: Expected) -> float:
    if not is_float(known.value.dtype):
        return 1
    size = error_rms(known.value, np.zeros_like(known.value), _counts(known))
    return max(size, known.usual_scale)


def _data_set(
    seen: Observed, run: FileRun, number: int, noise: dict[str, float], factor: float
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
            least = 0 if is_float(known.value.dtype) else LITTLE**0.5
            most = max(PREDICTED * noise.get(port.name, 0) * _size(known), least)
            value, bound = _as_the_port(known, port), np.where(_counts(known), most, np.inf)
            rule["as_a_whole"] = True
        else:
            value = _as_the_port(known, port) if known.is_number else known.value
            bound = allowed_with_ignored(known, tolerance)
        if known and known.is_row_set:
            rule["rows"] = int(known.is_batch_of_sets)
        expected[port.name], allowed[port.name], rules[port.name] = (
            value,
            np.asarray(bound * factor),
            rule,
        )
    label = run.trial.label + f", call {number + 1}" * (len(run.trial.calls) > 1)
    return DataSet(label, run.feeds[number], expected, allowed, rules)


def _as_the_port(known: Expected, port: Port) -> Array:
    with np.errstate(over="ignore"):
        return known.value.astype(numpy_dtype(port.dtype)) if port.dtype else known.value


def _passes(one: DataSet, run: FileRun, number: int, seen: Observed) -> bool:
    return not any(
        compare(
            one.expected[p.name], one.allowed[p.name], run.steps[number][p.key], one.rules[p.name]
        )[0]
        for p in seen.schema.outputs
    )
