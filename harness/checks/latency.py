"""Timing eager PyTorch and the files that passed. No time decides a verdict."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from harness.artifact.file import data_files
from harness.artifact.storage.reading import load_graph
from harness.checks.file_runs import FileRun, run_file
from harness.checks.setup import Setup
from harness.checks.tasks import Task
from harness.core.arrays import is_float
from harness.core.progress import step
from harness.core.providers import REAL_HALF
from harness.core.scores import Latency
from harness.core.threads import usable_cores
from harness.model.isolation import isolated, threads_exactly
from harness.report.results import Result
from harness.runtime.session import Tuning

Timer = Callable[[int], list[float]]  # the seconds of so many runs in a row

_AS_SERVED = Tuning(is_timed=True)
_TURNS, _SECONDS_A_TURN = 5, 0.2
_FEWEST, _MOST = 2, 400  # runs in a turn
_SETTLING = 0.05  # seconds for which the threads of the one before still spin


def with_latency(setup: Setup, results: Mapping[Task, Result]) -> dict[Task, Result]:
    """On `outputs`, for each file and provider that has no new error. Raises FaultError."""
    reference, timed = setup.reference, dict(results)
    failed = {(task.mode, task.provider) for task, r in results.items() if r.status == "failed"}
    timers, facts = {}, {}
    for task, result in results.items():
        has_passed = (task.check, result.status) == ("outputs", "passed")
        is_right = has_passed and not failed & {(task.mode, task.provider), (task.mode, None)}
        if not is_right or task.provider in (None, REAL_HALF):
            continue
        file = setup.exported(task.mode).artifact
        assert reference and file and task.provider  # noqa: PT018
        step("timing")
        session = setup.runtime.kept_open(file.path, task.provider, setup.job.timeout, _AS_SERVED)
        run = run_file(session, file.schema, reference, reference.trials[0])
        size = sum(f.stat().st_size for f in (file.path, *data_files(load_graph(file.path))))
        timers[task] = partial(session.seconds, run.feeds[0])
        facts[task] = session.threads or usable_cores(), size, _error_of(run)
    if not timers:
        return timed
    with isolated(), torch.no_grad(), threads_exactly(usable_cores()):
        eager, *others = in_turns([_eager_timer(setup), *timers.values()])
    for task, seconds in zip(timers, others, strict=True):
        own, theirs = (np.percentile(some, (50, 95)).tolist() for some in (seconds, eager))
        latency = Latency(own[0], own[1], theirs[0], theirs[1], len(seconds), *facts[task])
        timed[task] = replace(results[task], latency=latency)
    return timed


def in_turns(timers: Sequence[Timer]) -> list[list[float]]:
    """So a busy moment of the machine falls on all alike. Each turn starts with a spare run."""
    counts = [_runs_in_a_turn(timer(_runs_in_a_turn(timer(2)))) for timer in timers]  # a warm-up
    seconds: list[list[float]] = [[] for _ in timers]
    for _ in range(_TURNS):
        for timer, count, own in zip(timers, counts, seconds, strict=True):
            time.sleep(_SETTLING)
            own += timer(1 + count)[1:]
    return seconds


def _runs_in_a_turn(seconds: Sequence[float]) -> int:
    return min(max(round(_SECONDS_A_TURN / max(min(seconds), 1e-9)), _FEWEST), _MOST)


def _eager_timer(setup: Setup) -> Timer:
    model = setup.model
    is_changed = bool(setup.behaviour.written or setup.behaviour.python_state)

    def fresh() -> Callable[[], object]:
        call = model.call.map(lambda _, x: x.clone() if isinstance(x, torch.Tensor) else x)
        return partial(model.copier().module(model.module), *call.args, **call.kwargs)

    usual = fresh()

    def timer(count: int) -> list[float]:
        seconds = []
        for _ in range(count):
            work = fresh() if is_changed else usual  # a cache would grow from run to run
            began = time.perf_counter()
            work()
            if model.uses_a_gpu:
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - began)
        return seconds

    return timer


def _error_of(run: FileRun) -> float:
    errors = [0.0]
    for key, actual in run.steps[0].items() if run.steps else ():
        known = run.trial.steps[0].get(key)
        if known and is_float(known.value.dtype) and known.value.shape == actual.shape:
            expected, found = known.value.astype(np.float64), actual.astype(np.float64)
            real = np.isfinite(expected) & np.isfinite(found)
            size = np.linalg.norm(expected[real])
            errors += [float(np.linalg.norm(found[real] - expected[real]) / size)] if size else []
    return max(errors)
