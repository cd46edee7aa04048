"""The inputs to try, each with what PyTorch gives for it and how noisy that is."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch

from harness.core.arrays import Array, digest, is_half
from harness.core.errors import UsageError, summarise
from harness.core.schema import Key
from harness.core.supervision import DiedError
from harness.model import compat
from harness.model.behaviour import CALLS, Behaviour, observe
from harness.model.case import GIVEN, Case
from harness.model.inputs.axes import Sizes, changed_sizes
from harness.model.inputs.call import Call
from harness.model.inputs.samples import sample_calls
from harness.model.loading import Model, load
from harness.model.slots import is_dense
from harness.model.tensors import view_as_array
from harness.reference.contract import Contract
from harness.reference.guards import size_boundaries
from harness.reference.hooks import Tap
from harness.reference.ignored import Ignored
from harness.reference.operands import Operands, OperandWatch
from harness.reference.randomness import agree, run_repeatably
from harness.reference.reruns import Reruns
from harness.reference.resize import other_sizes, resize
from harness.reference.runs import CallResult, Runner, work_of
from harness.reference.trace import Trace, Tracer, rows_of
from harness.verdict import rows
from harness.verdict.constants import CLEAR
from harness.verdict.expected import Expected, scale_of, with_noise
from harness.verdict.judge import judge, judge_value
from harness.verdict.tolerance import Tolerances, is_plainly_right

T = TypeVar("T", bound="Trial")
Suffices = Callable[["Trial"], bool] | None
_RESIZED = "resized to"


@dataclass(frozen=True)
class Trial:
    """The inputs of each call, and the expected values after it. `sizes` are those that differ
    from the example's. Until it `is_calibrated`, it allows for less than all noise."""

    calls: tuple[Call, ...]
    steps: list[dict[Key, Expected]]
    label: str = GIVEN
    sizes: Sizes = field(default_factory=dict)
    is_calibrated: bool = field(default=False, kw_only=True)
    trace: Trace | None = field(default=None, kw_only=True)

    @property
    def call(self) -> Call:
        return self.calls[0]

    def repeats(self, other: "Trial") -> bool:
        """The very same inputs gave the same results."""

        def results(trial: Trial) -> list[tuple[Key, str]]:
            return [(key, digest(e.value)) for step in trial.steps for key, e in step.items()]

        is_plain = not any(e.is_row_set for step in self.steps for e in step.values())
        is_same_input = [*map(id, self.calls)] == [*map(id, other.calls)]
        return is_plain and is_same_input and results(self) == results(other)

    def with_noise_from(self: T, *runs: Sequence[Mapping[Key, Array]]) -> T:
        """The first run is the wider one, and any others are nudged. Each may have ended early."""

        ordered = [[*map(rows.as_noise, self.steps, run)] for run in runs]

        def measured(number: int, key: Key, known: Expected) -> Expected:
            wide, *nudged = (run[number].get(key) if number < len(run) else None for run in ordered)
            found = with_noise(known.value, wide, [run for run in nudged if run is not None])
            measured = "noise", "noise_from", "calibrated", "is_ragged"
            return replace(known, **{name: getattr(found, name) for name in measured})

        steps = [
            {k: measured(n, k, e) for k, e in step.items()} for n, step in enumerate(self.steps)
        ]
        return replace(self, steps=steps, is_calibrated=True)


class Reference:
    """The eager side of a case. Building one raises UsageError if the case cannot be judged.

    `on_observed` is called as soon as all that an export needs is known.
    """

    def __init__(
        self,
        case: Case,
        seed: int,
        pins_noise: bool = True,
        on_observed: Callable[[Model, Behaviour], None] = lambda model, behaviour: None,
    ) -> None:
        self.seed = seed
        self.generated_label = f"generated, seed {seed}"
        self._calibrated: dict[int, Trial] = {}
        self._operators: dict[object, int | None] = {}
        self.model = load(case)
        self.contract, self.example_label = Contract(self.model), case.example_label
        self.contract.check(self.model.call, case.example_label)
        self.behaviour = observe(self.model)
        self.behaviour.work.may_draw &= pins_noise
        on_observed(self.model, self.behaviour)
        self._runner = Runner(self.model, self.behaviour)
        self._given, self.randomness = run_repeatably(self.model, self.behaviour, self._runner)
        drifts = any(not agree(self._given[0], step) for step in self._given[1:])
        self.is_stateful = bool(self.behaviour.written or self.behaviour.python_state or drifts)
        self._calls = CALLS if self.is_stateful else 1
        self._ignored = Ignored(
            case, self.behaviour.outputs, self.model.call, self._given[0].values
        )
        self._runner = self.runner()
        self._batches = {
            Key("user", n) for n in self.behaviour.outputs[: case.fitting.has_ranked_rows]
        }
        self._row_sets = self._batches or self._runner.row_sets()
        self.trace = self._trace_the_example()
        labelled = sample_calls(case, self.model.call, self.model.axes)
        self.samples = [call for _, call in labelled]
        self._real = [
            self._trial(
                [self.model.call] * self._calls,
                self._given[: self._calls],
                self.example_label,
                self.trace,
            ),
            *(self._run_sample(call, label) for label, call in labelled),
        ]
        if (first := case.fitting.scored_from) is not None:  # a few tokens alone are no real input
            self._real[: 1 + first] = map(self.at_usual_scale, self._real[: 1 + first])
        self._set_limits()
        self._runner.release()

    def _set_limits(self) -> None:
        """Last, since a real input may cost what it will."""
        behaviour, work = self.behaviour, self.behaviour.work
        is_unseen = behaviour.is_a_file or compat.is_script_module(self.model.module)
        if work.follows_values or self.trace.reads_values or is_unseen:
            sizes = (e.value.size for trial in self._real for e in trial.steps[0].values())
            work.largest = max(work.largest, *sizes)
            for call in self.samples if not behaviour.is_a_file else ():
                with suppress(Exception):
                    work.largest = max(work.largest, work_of(self._runner, call).largest)
            behaviour.is_limited = True

    @cached_property
    def trials(self) -> list[Trial]:
        """The given inputs, the samples, each dynamic axis at a second size, then other noise.

        That, and a large model's second sizes, are `calibrated` only if a file needs it.
        """
        is_lazy = self.behaviour.work.is_large and not self.is_stateful
        trials = [self.calibrate(trial, self._runner) for trial in self._real]
        trials += [t if is_lazy else self.calibrate(t, self._runner) for t in self.resized]
        for number in self.randomness.other_numbers(self.behaviour.work.is_large):
            calls = [replace(self.model.call, noise=number)] * self._calls
            trials += filter(
                None, [self.attempt(calls, self._runner, f"{self.example_label}, other noise")]
            )
        self._runner.release()
        return trials

    def calibrated(self, trial: Trial, suffices: Suffices = None) -> Trial:
        """Once for each trial, however many files need it."""
        key = id(trial.calls)  # which the result keeps alive; generated inputs share a label
        if key not in self._calibrated:
            if not (trial := self.calibrate(trial, self.runner(), suffices)).is_calibrated:
                return trial
            self._calibrated[key] = trial
        return self._calibrated[key]

    @cached_property
    def resized(self) -> list[Trial]:
        trials: list[Trial] = []
        for symbol in dict.fromkeys(axis.symbol for axis in self.model.axes):
            if not any(symbol in trial.sizes for trial in trials):
                trials += self._at_second_size(symbol)
        return trials

    @cached_property
    def boundaries(self) -> dict[str, list[int]]:
        return size_boundaries(self.model, looks_beyond=not self.behaviour.work.is_large)

    def operators_at(self, sizes: Sizes) -> int | None:
        """How many the example runs at these sizes, or None if the model refuses."""
        if (key := frozenset(sizes.items())) not in self._operators:
            self._operators[key] = None
            with suppress(Exception):
                call = resize(self.model.call, self.model.axes, sizes, self.seed)
                self._operators[key] = work_of(self.runner(), call).operators
        return self._operators[key]

    @cached_property
    def operands(self) -> Operands:
        weights = [w for w in self.model.weights if is_dense(w.tensor)]
        found = Operands([(w.name, view_as_array(w.tensor)) for w in weights])
        with suppress(Exception):  # some operators refuse to be watched
            self.runner().run_traced([self.model.call], OperandWatch(found))
        arrays = (w.tensor for w in self.model.weights if w.tensor.dim() > 1)
        as_bytes = (t.view(torch.uint8) for t in arrays if t.element_size() == 1)
        # Bytes that are all 0 or 1 are a mask.
        found.precisions.update("quantized" for tensor in as_bytes if (tensor > 1).any())
        found.precisions.update("half" for v in self._given[0].values.values() if is_half(v.dtype))
        return found

    @cached_property
    def usual_scales(self) -> dict[Key, float]:
        return {key: scale_of(expected) for key, expected in self._real[0].steps[0].items()}

    @cached_property
    def usual_nans(self) -> set[Key]:
        """The values that hold a NaN even on the given inputs."""
        return {key for key, e in self._real[0].steps[0].items() if (e.value != e.value).any()}

    def is_real(self, trial: Trial) -> bool:
        """The example or a sample."""
        return any(trial.call is real.call for real in self._real)

    def runner(self, tap: Tap | None = None) -> Runner:
        """For many runs. A model with no state is copied only once for them."""
        return Runner(self.model, self.behaviour, not self.is_stateful, tap)

    def attempt(self, calls: Sequence[Call], runner: Runner, label: str) -> Trial | None:
        """A trial that allows for no noise yet, or None if the eager model refuses the input,
        or the contract does."""
        return self.run(calls, runner, label) if all(map(self.contract.holds, calls)) else None

    def run(
        self, calls: Sequence[Call], runner: Runner, label: str, is_traced: bool = True
    ) -> Trial | None:
        """Whatever the contract says."""
        try:
            return self._run(calls, runner, label, is_traced)
        except Exception:
            return None

    def at_usual_scale(self, trial: T) -> T:
        """For an input that is made up, whose results may happen to be near zero."""
        scales = self.usual_scales
        steps = [
            {key: replace(known, usual_scale=scales.get(key, 0)) for key, known in step.items()}
            for step in trial.steps
        ]
        return replace(trial, steps=steps)

    def calibrate(self, trial: Trial, runner: Runner, suffices: Suffices = None) -> Trial:
        """A large model's cheap runs come first, and end it if their noise `suffices`. The rest
        could only add to the tolerance."""
        nudged: list[list[Mapping[Key, Array]]] = []
        for run in runner.run_nudged(trial.calls, self.seed):
            nudged.append([step.values for step in run])
            if suffices and self.behaviour.work.is_large:
                own = [{key: e.value for key, e in step.items()} for step in trial.steps]
                if suffices(
                    part := replace(trial.with_noise_from(own, *nudged), is_calibrated=False)
                ):
                    return part
        wide = [step.values for step in _nearest_wide_run(trial, runner)]
        return trial.with_noise_from(wide, *nudged)

    def align(
        self, trial: Trial, number: int, actual: Mapping[Key, Array], is_rounded: bool
    ) -> rows.Aligned:
        """The file's results of one call, with each set of rows in PyTorch's order. The near ties
        of one that `is_rounded` lie far beyond PyTorch's own, so no run looks for those."""

        def jittered() -> Iterator[Mapping[Key, Array]]:
            runs = self.runner().run_jittered(trial.calls[: number + 1], self.seed)
            return (run[number].values for run in runs if number < len(run))

        return rows.align(trial.steps[number], actual, list if is_rounded else jittered)

    def reconsider(
        self,
        trial: Trial,
        actuals: Sequence[Mapping[Key, Array]],
        runner: Runner,
        tolerances: Tolerances,
        left_out: Collection[Key] = (),
    ) -> Trial:
        """Before `actuals` are blamed, ask whether PyTorch can give other results too."""
        rerun = Reruns(trial.calls, runner, self.behaviour.work, self.seed)
        verdict = judge(trial.steps, actuals, tolerances, left_out=left_out, rerun=rerun)
        return replace(trial, steps=verdict.expected)

    def _run(
        self, calls: Sequence[Call], runner: Runner, label: str, is_traced: bool = True
    ) -> Trial:
        may_tell = self._can_reach_more or (self.trace.counted and label.startswith(_RESIZED))
        if not (is_traced and may_tell):
            return self._trial(calls, runner.run(calls), label, self.trace)
        steps = runner.run_traced(calls, tracer := Tracer())
        return self._trial(calls, steps, label, tracer.trace)

    def _trace_the_example(self) -> Trace:
        """A weight that is read where the tracer cannot see, as in a script, counts as a whole."""
        tracer, self._can_reach_more = Tracer(), False
        with suppress(Exception):
            self._runner.run_traced([self.model.call] * self._calls, tracer)
            is_partial = not all(rows.all() for rows in tracer.trace.rows.values())
            self._can_reach_more = bool(tracer.trace.sides or tracer.trace.guards) or is_partial
        for weight in self.model.weights:
            if Key("state", weight.name) in self.behaviour.read:
                tracer.trace.rows.setdefault(weight.name, np.ones(rows_of(weight.tensor)[0], bool))
        return tracer.trace

    def _trial(
        self, calls: Sequence[Call], steps: Sequence[CallResult], label: str, trace: Trace
    ) -> Trial:
        def is_widened(value: Array) -> bool:
            return self.trace.widens and value.dtype == np.float64

        def expected(call: Call, step: CallResult) -> dict[Key, Expected]:
            ignored = self._ignored.positions(call, step.values)
            return {
                key: replace(
                    with_noise(value, None, [], key in step.numbers),
                    calibrated=True,
                    ignored=ignored.get(key),
                    by_parts=not is_widened(value),
                    is_widened=is_widened(value),
                    is_row_set=key in self._row_sets,
                    is_batch_of_sets=key in self._batches,
                )
                for key, value in step.values.items()
            }

        calls = tuple(calls[: len(steps)])
        sizes = changed_sizes(self.model.axes, self.model.call, calls[0])
        return Trial(calls, list(map(expected, calls, steps)), label, sizes, trace=trace)

    def _run_sample(self, call: Call, label: str) -> Trial:
        self.contract.check(call, label)
        try:
            return self._run([call] * self._calls, self._runner, label)
        except DiedError:
            raise
        except Exception as error:
            raise UsageError(
                f"{self.model.case.name}: the eager model refuses {label} ({call.describe()}): "
                f"{summarise(error)}"
            ) from error

    def _at_second_size(self, symbol: str) -> list[Trial]:
        for sizes in filter(
            self.contract.allows, other_sizes(symbol, self.model.axes, self.model.call)
        ):
            call = self.contract.met(resize(self.model.call, self.model.axes, sizes, self.seed))
            label = f"{_RESIZED} {', '.join(f'{name}={size}' for name, size in sizes.items())}"
            if trial := self.attempt([call] * self._calls, self._runner, label):
                return [trial]
        return []


def _nearest_wide_run(trial: Trial, runner: Runner) -> list[CallResult]:
    """A rounded constant can tip a float64 run over a step, as in `(log(n) / log(16)).long()`.
    That would pass for noise everywhere, so then the run with exact constants is tried too."""

    def distance(run: list[CallResult]) -> float:
        pairs = (
            (e.value, s.values.get(k))
            for t, s in zip(trial.steps, run, strict=False)
            for k, e in t.items()
        )
        with np.errstate(over="ignore"):
            floats = [(a, b.astype(a.dtype)) for a, b in pairs if b is not None and a.dtype == "f"]
        plain = ((Expected(a, np.zeros(a.shape)), b) for a, b in floats)
        apart = (pair for pair in plain if not is_plainly_right(*pair))
        return max((judge_value(*pair).margin for pair in apart), default=0)

    rounded = runner.run_wide(trial.calls)
    if not runner.has_rounded_scalars or (apart := distance(rounded)) < CLEAR:
        return rounded
    exact = runner.run_wide(trial.calls, exact_scalars=True)
    return exact if exact and distance(exact) < apart else rounded
