"""The search for an input on which a file and its model differ."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from harness.checks.budget import Candidate, affordable, candidates, steering_runs
from harness.checks.differences import Failure, SearchResult, tell_early
from harness.checks.file_runs import FileRun, RunOn
from harness.checks.input_classes import (
    NO_NUMBER,
    NO_ROOM,
    class_of,
    class_of_size,
    hides_nan,
    is_past_a_span,
)
from harness.checks.prefetch import Prefetch
from harness.core.budget import OutOfBudget, budget_left
from harness.core.job import Job
from harness.core.progress import step
from harness.core.room import within
from harness.core.schema import Key, Schema
from harness.core.wording import listed
from harness.model.behaviour import CALLS
from harness.model.inputs.axes import sizes_in
from harness.reference.costs import room_for
from harness.reference.generate.memory import FailingInputs
from harness.reference.generate.profile import HUGE, TINY
from harness.reference.generate.shrink import Calls, shrink
from harness.reference.generate.space import Space
from harness.reference.generate.steering import Steering
from harness.reference.trace import Side, Trace
from harness.reference.trials import Reference, Trial
from harness.verdict.constants import CLEAR
from harness.verdict.judge import Difference, Verdict
from harness.verdict.severity import Doubt, doubt_of
from harness.verdict.tolerance import Tolerances

_SHRINK_TRIES, _WARNING_TRIES = 80, 10
_SHRUNK_ELEMENTS = 5 * 10**7  # in all the tries together
_SHARES = {True: 0.8, False: 0.3}  # of the budget that is left, by whether no other search follows
_SIZES, _VALUES = "sizes", "values"


def search(
    reference: Reference,
    schema: Schema,
    run_on: RunOn,
    given: Sequence[FileRun],
    tolerances: Tolerances,
    job: Job,
    variant: str | None,
    ahead: Prefetch,
    is_derived: bool,
    spans: Collection[int],
) -> SearchResult:
    """What is already wrong in the `given` runs is left out, since other checks report it.

    Failing inputs are remembered under `variant`, if there is one. A View that `is_derived`
    promises nothing on extreme inputs.
    """
    left_out: set[Key] = set()
    pinned: set[str] = set()
    is_state_wrong = any(key in reference.behaviour.changed for key in schema.dropped)
    verdicts = [done.verdict(tolerances) for done in given]
    judged = list(zip(given, verdicts, strict=True))
    for done, verdict in judged:
        found = verdict.differences
        is_state_wrong |= any(difference.call > 1 for difference in found)
        first = [difference.key for difference in found if difference.call == 1]
        pinned.update(axis.symbol for axis in done.frozen)
        if done.trial.sizes and set(first) - left_out:
            pinned.update(done.trial.sizes)
        elif None in first:
            return SearchResult(skipped="the file does not run on the example")
        else:
            left_out.update(key for key in first if key)
    if left_out and all(
        key in left_out or key in schema.dropped for key in given[0].trial.steps[0]
    ):
        return SearchResult(skipped="the file is already wrong on the example")

    calls = CALLS if reference.is_stateful and not is_state_wrong else 1
    searcher = _Search(
        reference,
        schema,
        run_on,
        tolerances,
        left_out,
        Space(reference, calls, pinned, spans),
        judged,
    )
    searched = searcher.run(job, variant, ahead, is_derived)
    reported = {d.key for verdict in verdicts for d in verdict.differences if d.code == "shape"}
    searched.failures = [
        f
        for f in searched.failures
        if f.difference.code != "shape" or f.difference.key not in reported
    ]
    if left_out:
        searched.notes.append(
            f"left out, as already wrong: {listed(sorted(k.source for k in left_out))}"
        )
    if pinned:
        searched.notes.append(f"kept at the example's size: {listed(sorted(pinned))}")
    if is_state_wrong:
        searched.notes.append("only first calls were compared, since later ones are already wrong")
    return searched


@dataclass(frozen=True)
class _Tried:
    run: FileRun
    judged: Verdict
    doubt: Doubt | None

    @property
    def found(self) -> list[Difference]:
        return self.judged.differences

    def matching(self, other: Difference) -> Difference | None:
        return next((d for d in self.found if (d.code, d.key) == (other.code, other.key)), None)


def _why(doubt: Doubt | None) -> str | None:
    return doubt.why if doubt else None


class _Search:
    def __init__(
        self,
        reference: Reference,
        schema: Schema,
        run_on: RunOn,
        tolerances: Tolerances,
        left_out: set[Key],
        space: Space,
        given: Sequence[tuple[FileRun, Verdict]],
    ) -> None:
        self._reference, self._schema, self._run_on = reference, schema, run_on
        self._tolerances, self._left_out, self._space = tolerances, left_out, space
        self._runner = reference.runner()
        self._result = SearchResult()
        self._is_in_doubt = False  # the input under way has shown a difference
        self._last_calibrated: Trial | None = None
        self._failures: dict[tuple[object, ...], Failure] = {}
        self._affordable = affordable(reference)
        self._plausibly_reached, self._steered_to = Trace(), set[Side]()
        for done, verdict in given:
            self._result.note(done, verdict, reference.model.axes)
        self._plausibly_reached.add(self._result.reached)

    def run(self, job: Job, variant: str | None, ahead: Prefetch, is_derived: bool) -> SearchResult:
        self._is_derived = is_derived
        searched, memory = self._result, FailingInputs(self._space, variant)
        runs = steering_runs(self._reference)
        steering = Steering(self._reference, self._space, self._plausibly_reached, runs)
        is_the_only = (
            not is_derived and len(job.modes) * sum(p.required for p in job.providers) == 1
        )
        try:
            self._explore(job, memory, steering, ahead, budget_left() * _SHARES[is_the_only])
        except OutOfBudget:
            searched.is_cut_short, searched.is_undecided = True, self._is_in_doubt
        errors = {identity[:2] for identity, f in self._failures.items() if not f.doubt}
        searched.failures = [
            failure
            for identity, failure in sorted(self._failures.items(), key=lambda item: str(item[0]))
            if not failure.doubt or identity[:2] not in errors
        ]
        searched.refused, searched.out_of_reach = steering.refused, self._space.sizes.out_of_reach
        if far := searched.out_of_reach:
            searched.notes.append(f"the model acts otherwise at {listed(far)}, too large to try")
        return searched

    def _explore(
        self, job: Job, memory: FailingInputs, steering: Steering, ahead: Prefetch, seconds: float
    ) -> None:
        """No new input is begun after `seconds`."""
        searched, is_derived, end = self._result, self._is_derived, time.monotonic() + seconds
        for entry in memory.entries():
            verdict = self._confirm(entry.calls, entry.label)
            if verdict is None or not verdict.found or verdict.doubt:
                memory.forget(entry.path)
            for difference in verdict.found if verdict and not verdict.doubt else ():
                assert verdict is not None
                failure = Failure(verdict.run, difference, None)
                self._failures.setdefault((difference.code, difference.key, entry.cause), failure)

        is_sharp, self._is_in_doubt = self._tolerances.is_elementwise, False
        for candidate in candidates(self._reference, self._space, steering, job, is_sharp):
            if time.monotonic() > end:
                raise OutOfBudget
            why = self._space.why_extreme(candidate.calls) if is_derived else None
            if why and not (is_sharp and (candidate.sides or why not in (HUGE, TINY))):
                continue
            self._steered_to = {*candidate.sides}
            if self._reference.behaviour.work.is_large:
                step(f"trying generated input {searched.compared + searched.discarded + 1}")
            self._try(candidate, memory, ahead)
            self._is_in_doubt = False
            if any(failure.difference.code == "timeout" for failure in self._failures.values()):
                searched.notes.append("the search ended at the timeout")
                break

    def _try(self, candidate: Candidate, memory: FailingInputs, ahead: Prefetch) -> None:
        calls, searched = candidate.calls, self._result
        trial = ahead.get(calls, lambda: self._attempt(calls))
        if (verdict := self._compared(trial)) is None:
            if candidate.plan:
                searched.discarded += 1
                searched.plausible_discarded += self._space.why_extreme(calls) is None
                self._space.note_refusal(candidate.plan)
            return
        searched.compared += 1
        if not verdict.doubt or not self._space.why_extreme(calls):
            searched.plausible_compared += 1
            searched.note_response(self._reference.trials[0], verdict.run.trial)
            self._plausibly_reached.add(verdict.run.trial.trace or Trace())
        if self._news(verdict):
            verdict = (confirmed := self._confirm(calls)) or verdict
            for identity, difference in self._news(verdict).items() if confirmed else ():
                # In case the budget ends while it shrinks.
                self._failures[identity] = Failure(verdict.run, difference, verdict.doubt)
                failure = self._failures[identity] = self._shrunk(verdict, difference)
                if not failure.doubt:
                    trial = failure.run.trial
                    tell_early(failure.run, failure.difference, self._schema)
                    memory.keep(trial.calls, trial.label, str(identity[-1]))
        for comparison in verdict.judged.compared.values():
            searched.excused += comparison.excused
            searched.explained_by |= comparison.explained_by
        searched.note(verdict.run, verdict.judged, self._space.model.axes)

    def _news(self, verdict: _Tried) -> dict[tuple[object, ...], Difference]:
        """A fault is its symptom, its output and what brings it out. Each is reported once."""
        news: dict[tuple[object, ...], Difference] = {}
        for difference in verdict.found:
            symptom = difference.code, difference.key
            has_error = [(*symptom, cause) in self._failures for cause in (_SIZES, _VALUES)]
            if verdict.doubt and (any(has_error) or self._is_derived):
                continue
            cause = verdict.doubt.why if verdict.doubt else self._cause(verdict, difference)
            earlier = self._failures.get((*symptom, cause))
            if earlier is None or earlier.difference.ratio < CLEAR <= difference.ratio:
                news[(*symptom, cause)] = difference
        return news

    def _cause(self, verdict: _Tried, difference: Difference) -> str:
        """Sizes are the cause if the example's own values fail at them too."""
        space = self._space
        sizes = [sizes_in(space.model.axes, call) for call in verdict.run.trial.calls]
        if all(some == space.sizes.usual for some in sizes):
            return _VALUES
        plain = self._judge([space.at(some) for some in sizes])
        return _SIZES if plain and plain.matching(difference) else _VALUES

    def _shrunk(self, verdict: _Tried, difference: Difference) -> Failure:
        def same(other: _Tried | None) -> Difference | None:
            is_alike = other and _why(other.doubt) == _why(verdict.doubt)
            found = other.matching(difference) if other and is_alike else None
            is_clear = found and found.ratio >= min(difference.ratio, CLEAR)
            return found if is_clear else None

        def is_smaller(some: Calls) -> bool:
            return time.monotonic() < end and bool(same(self._judge(some)))

        end = time.monotonic() + budget_left() * _SHARES[False]
        tries = min(
            _WARNING_TRIES if verdict.doubt else _SHRINK_TRIES,
            self._affordable // (4 if verdict.doubt else 1),
            max(_SHRUNK_ELEMENTS // max(verdict.run.trial.call.numel(), 1), _WARNING_TRIES),
        )
        if is_past_a_span(verdict.run.trial, self._space):
            tries = 0  # each would take as long as the longest run of all
        if verdict.doubt and self._reference.behaviour.work.is_large:
            tries = 0  # a run that passes must not wait for a warning's smallest input
        if difference.code in ("crash", "timeout"):
            tries = 0 if verdict.doubt or difference.code == "timeout" else _WARNING_TRIES
        calls = verdict.run.trial.calls[: difference.call]
        smaller = shrink(calls, self._space, is_smaller, tries)[1:]
        label = f"generated, shrunk, seed {self._reference.seed}"
        # The quick verdict that guides the shrinking can slide into mere rounding.
        for candidate in smaller[:-4:-1]:
            confirmed = self._confirm(candidate, label)
            if confirmed and (found := same(confirmed)):
                unshrunk = Failure(verdict.run, difference, verdict.doubt)
                return Failure(confirmed.run, found, confirmed.doubt, unshrunk)
        done = verdict.run
        if tries and not smaller:  # it was as small as it gets
            done = replace(done, trial=replace(done.trial, label=label))
        return Failure(done, difference, verdict.doubt)

    def _judge(self, calls: Calls, label: str | None = None) -> _Tried | None:
        """None if the eager model refuses."""
        return self._compared(self._attempt(calls, label))

    def _attempt(self, calls: Calls, label: str | None = None) -> Trial | None:
        return self._reference.attempt(
            calls, self._runner, label or self._reference.generated_label
        )

    def _compared(self, trial: Trial | None) -> _Tried | None:
        """The noise is measured only if there is a difference."""
        reference = self._reference
        if trial is None:
            return None
        extreme = self._class_of(trial)
        trial = trial if _why(extreme) == TINY else reference.at_usual_scale(trial)
        with within(room_for(reference.behaviour.work, reference.model.call, trial.calls)):
            done = self._run_on(trial)
        if done.failure and done.failure.cause == "out-of-memory":
            extreme = extreme or NO_ROOM
        verdict = self._verdict(done, done.trial, extreme)
        self._is_in_doubt |= bool(verdict.found and not verdict.doubt)
        if self._tolerances.is_elementwise and any(difference.key for difference in verdict.found):
            verdict = self._verdict(done, self._with_noise(done), extreme)
        return verdict

    def _with_noise(self, done: FileRun) -> Trial:
        """To confirm a difference, a large model's noise is not measured a second time."""

        def suffices(trial: Trial) -> bool:
            return (
                not replace(done, trial=trial).verdict(self._tolerances, self._left_out).differences
            )

        trial, last = done.trial, self._last_calibrated
        if last and last.is_calibrated and trial.repeats(last):
            return replace(last, label=trial.label)
        trial = self._reference.calibrate(trial, self._runner, suffices)
        self._last_calibrated = trial if self._reference.behaviour.work.is_large else None
        return trial

    def _confirm(self, calls: Calls, label: str | None = None) -> _Tried | None:
        """The full verdict, from a new copy of the model: earlier inputs may have changed it."""
        reference = self._reference
        self._runner = reference.runner()
        verdict = self._judge(calls, label)
        if verdict is None or not any(difference.key for difference in verdict.found):
            return verdict
        done, extreme = verdict.run, self._class_of(verdict.run.trial)
        trial = reference.reconsider(
            done.trial, done.steps, self._runner, self._tolerances, self._left_out
        )
        if not extreme and hides_nan(trial, self._space, self._runner):
            extreme = NO_NUMBER
        return self._verdict(done, trial, extreme)

    def _verdict(self, done: FileRun, trial: Trial, extreme: Doubt | None) -> _Tried:
        done, tolerances = replace(done, trial=trial), self._tolerances
        judged = done.verdict(tolerances, self._left_out)
        if judged.differences and tolerances.is_elementwise:  # an emulation goes as far
            extreme = extreme or class_of_size(trial, self._space)
        return _Tried(done, judged, doubt_of(judged.differences, extreme))

    def _class_of(self, trial: Trial) -> Doubt | None:
        return class_of(trial, self._reference, self._space, self._steered_to)
