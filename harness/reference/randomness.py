"""What a model leaves to chance."""

import pickle
import random
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from harness.core.errors import UsageError, summarise
from harness.core.supervision import DiedError
from harness.model.behaviour import CALLS, Behaviour
from harness.model.loading import Model
from harness.model.noise.pinning import Draw, Pinner
from harness.model.onnx_module import OnnxModule
from harness.reference.runs import CallResult, Hook, Runner, pinner_for
from harness.verdict.judge import error_ratio

_PROBES, _HEAVY_PROBES = 16, 2  # a few elements can survive dropout several times in a row
_ENOUGH_SAMPLES, _MOST_NUMBERS = 256, 63


@dataclass(frozen=True)
class Randomness:
    """`draws` are those of a call on the given inputs. If it `varies`, they change its results.

    One that `is_seeded` gives itself the same noise on each call. Noise `from_python` comes from
    Python's or numpy's generator, which no exporter sees.
    """

    draws: tuple[Draw, ...] = ()
    varies: bool = False
    is_seeded: bool = False
    from_python: bool = False

    def other_numbers(self, is_large: bool) -> range:
        """For more calls on the given inputs, so that even the smallest draw takes many values."""
        if not self.draws or (is_large and not self.varies):
            return range(0)
        least = min(draw.size or _ENOUGH_SAMPLES for draw in self.draws)
        return range(1, 1 + min(_ENOUGH_SAMPLES // least + 1, 2 if is_large else _MOST_NUMBERS))


def run_repeatably(
    model: Model, behaviour: Behaviour, runner: Runner
) -> tuple[list[CallResult], Randomness]:
    """The calls on the given inputs. Raises UsageError if no seed makes them repeat."""
    try:
        is_plain = behaviour.work.is_large and not (behaviour.written or behaviour.python_state)
        steps = runner.run([model.call] * 2) if is_plain else []
        if len(steps) < 2 or not agree(*steps):
            steps = runner.run([model.call] * CALLS)
        randomness = _study(model, behaviour, runner, steps[0])
    except DiedError:
        raise
    except Exception as error:
        raise UsageError(
            f"{model.case.name}: the eager model's results cannot be read: {summarise(error)}"
        ) from error
    if not steps[0].values:
        raise UsageError(f"{model.case.name}: the model returns no tensor and changes none.")
    if randomness is None:
        raise UsageError(
            f"{model.case.name}: the model is random in eager mode: two runs on the same inputs "
            "can differ, so no export can be compared with it. Something in forward draws random "
            "numbers that no seed decides, or reads state kept outside the model. Pass such "
            "values as inputs."
        )
    return steps, randomness


def agree(first: CallResult, second: CallResult) -> bool:
    """Threads may sum in another order, so two runs of one model can differ in the last bits."""
    return first.values.keys() == second.values.keys() and all(
        error_ratio(value, second.values[key]) <= 1 for key, value in first.values.items()
    )


def has_effect(
    model: Model, behaviour: Behaviour, runner: Runner, streams: Collection[int]
) -> bool:
    """Whether other noise in these streams alone changes the results."""
    runs = _redrawn(model, behaviour, runner, only=streams)
    first = next(runs)
    return not all(agree(first, run) for run in runs)


def _redrawn(
    model: Model, behaviour: Behaviour, runner: Runner, **how: object
) -> Iterator[CallResult]:
    for number in range(1 + (_HEAVY_PROBES if behaviour.work.is_large else _PROBES)):
        call = replace(model.call, noise=number)
        yield runner.run_drawing(model.call, pinner_for(model, behaviour, call, **how))


def _study(
    model: Model, behaviour: Behaviour, runner: Runner, first: CallResult
) -> Randomness | None:
    watch = _PythonWatch(pinner_for(model, behaviour, model.call))
    repeats = agree(first, runner.run_drawing(model.call, watch, seed=1))
    seeds = range(2, _PROBES) if watch.has_drawn else ()
    repeats = repeats and all(agree(first, runner.run([model.call], seed)[0]) for seed in seeds)
    if not repeats and not (watch.has_drawn and agree(first, runner.run([model.call])[0])):
        return None
    draws = tuple(watch.pinner.draws) if isinstance(watch.pinner, Pinner) else ()
    if isinstance(model.module, OnnxModule):
        draws = model.module.inside().draws
    varies = bool(draws) and has_effect(model, behaviour, runner, {d.stream for d in draws})
    is_seeded = varies and not behaviour.is_a_file and _is_seeded(model, behaviour, runner)
    return Randomness(draws, varies, is_seeded, from_python=not repeats)


def _is_seeded(model: Model, behaviour: Behaviour, runner: Runner) -> bool:
    seeds = range(1 + (_HEAVY_PROBES if behaviour.work.is_large else _PROBES))
    runs = (runner.run_drawing(model.call, nullcontext(), seed) for seed in seeds)
    first = next(runs)
    return all(agree(first, run) for run in runs)


class _PythonWatch:
    """Around `pinner`, it notes whether Python's or numpy's generator moves."""

    def __init__(self, pinner: Hook) -> None:
        self.pinner, self.has_drawn = pinner, False

    def __enter__(self) -> None:
        self._before = self._states()
        self.pinner.__enter__()

    def __exit__(self, *exception: Any) -> None:
        self.pinner.__exit__(*exception)
        self.has_drawn = self._states() != self._before

    def _states(self) -> bytes:
        return pickle.dumps((random.getstate(), np.random.get_state()))
