"""The search for an input on which a file and its model differ."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from harness.checks.differences import Difference, Failure, SearchResult, differences
from harness.checks.file_runs import FileRun, run_file
from harness.core.job import Job
from harness.core.measure.criteria import Measure
from harness.core.schema import Key, Schema
from harness.core.wording import listed
from harness.model.behaviour import CALLS
from harness.model.inputs.samples import sizes_in
from harness.reference.generate.memory import Memory
from harness.reference.generate.profile import TINY
from harness.reference.generate.shrink import Calls, fingerprint, shrink
from harness.reference.generate.space import Plan, Space
from harness.reference.trials import Reference, Trial
from harness.runtime.session import Session

_DRAWN = 48  # inputs beyond the sweep, by default
_FEWEST = 12
_HUGE, _FEWEST_IF_HUGE = 3 * 10**8, 4  # elements that a call writes
_BUDGET = 2 * 10**9  # in elements read; about what a CPU core reads in a few seconds
_OPERATOR_COST, _OUTPUT_COST = 10**5, 100
_SHRINK_TRIES, _WARNING_TRIES = 80, 10
_MOST_REPEATS = 200  # in a row, after which there is no new input to find
_NO_NUMBER = "PyTorch itself computes NaN from it"
_OVERFLOW = "PyTorch's own result is infinite, or nearly"
_CLEARLY = 10  # times the allowance; a fault that barely shows makes a poor repro
_SIZES, _VALUES = "sizes", "values"


def search(
    reference: Reference,
    schema: Schema,
    session: Session,
    given: Sequence[FileRun],
    measure: Measure,
    job: Job,
    variant: str | None,
) -> SearchResult:
    """What is already wrong in the `given` runs is left out, since other checks report it.

    Failing inputs are remembered under `variant`, if there is one.
    """
    left_out: set[Key] = set()
    pinned: set[str] = set()
    is_state_wrong = any(key in reference.behaviour.changed for key in schema.dropped)
    for done in given:
        found, _ = differences(done, measure)
        is_state_wrong |= any(difference.call > 1 for difference in found)
        first = [difference.key for difference in found if difference.call == 1]
        pinned.update(axis.symbol for axis in done.frozen)
        if done.trial.sizes and set(first) - left_out:
            pinned.update(done.trial.sizes)
        elif None in first:
            return SearchResult(skipped="the file does not run on the given inputs")
        else:
            left_out.update(key for key in first if key)
    if left_out and all(
        key in left_out or key in schema.dropped for key in given[0].trial.steps[0]
    ):
        return SearchResult(skipped="the file is already wrong on the given inputs")

    calls = CALLS if reference.is_stateful and not is_state_wrong else 1
    searcher = _Search(
        reference, schema, session, measure, left_out, Space(reference, calls, pinned)
    )
    searched = searcher.run(job, variant)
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
class _Verdict:
    run: FileRun
    found: list[Difference]
    excused: int
    extreme: str | None

    def matching(self, other: Difference) -> Difference | None:
        return next((d for d in self.found if (d.code, d.key) == (other.code, other.key)), None)


def _excess(difference: Difference) -> float:
    return difference.comparison.excess or float("inf")


class _Search:
    def __init__(
        self,
        reference: Reference,
        schema: Schema,
        session: Session,
        measure: Measure,
        left_out: set[Key],
        space: Space,
    ) -> None:
        self._reference, self._schema, self._session = reference, schema, session
        self._measure, self._left_out, self._space = measure, left_out, space
        self._runner = reference.runner()
        self._explored = SearchResult()
        self._failures: dict[tuple[object, ...], Failure] = {}
        work = reference.behaviour.work
        outputs = sum(expected.value.size for expected in reference.trials[0].steps[0].values())
        cost = work.elements_read + _OPERATOR_COST * work.operators + _OUTPUT_COST * outputs
        self._affordable = max(_FEWEST, _BUDGET // max(cost * len(reference.trials[0].calls), 1))

    def run(self, job: Job, variant: str | None) -> SearchResult:
        searched, memory = self._explored, Memory(self._space, variant)
        for entry in memory.entries():
            verdict = self._confirm(entry.calls, entry.label)
            if verdict is None or not verdict.found or verdict.extreme:
                memory.forget(entry.path)
            for difference in verdict.found if verdict and not verdict.extreme else ():
                assert verdict is not None
                failure = Failure(verdict.run, difference, None)
                self._failures.setdefault((difference.code, difference.key, entry.cause), failure)

        for plan, calls in self._inputs(job):
            self._try(plan, calls, memory)
            if any(failure.difference.code == "timeout" for failure in self._failures.values()):
                searched.notes.append("the search ended at the timeout")
                break

        errors = {identity[:2] for identity, f in self._failures.items() if not f.extreme}
        searched.failures = [
            replace(failure, is_by_size=identity[-1] == _SIZES)
            for identity, failure in sorted(self._failures.items(), key=lambda item: str(item[0]))
            if not failure.extreme or identity[:2] not in errors
        ]
        if far := self._space.sizes.out_of_reach:
            searched.notes.append(f"the model acts otherwise at {listed(far)}, too large to try")
        return searched

    def _inputs(self, job: Job) -> Iterator[tuple[Plan, Calls]]:
        """New inputs, until `examples` or `seconds` run out, or else as the model's size allows."""
        left: float = job.examples or float("inf")
        if job.examples is None and job.seconds is None:
            left = min(len(self._space.sweep) * 4 // 3 + _DRAWN, self._affordable)
            if self._reference.behaviour.work.elements_written > _HUGE:
                left = _FEWEST_IF_HUGE
        deadline = time.monotonic() + (job.seconds or float("inf"))
        seen, repeats = {fingerprint([self._space.model.call])}, 0
        for plan in self._space.plans():
            calls = [self._space.render(recipe) for recipe in plan]
            is_new = (mark := fingerprint(calls)) not in seen
            repeats = 0 if is_new else repeats + 1
            if is_new:
                seen.add(mark)
                yield plan, calls
                left -= 1
            is_late = time.monotonic() > deadline and len(seen) > 1
            if left <= 0 or repeats > _MOST_REPEATS or is_late:
                return

    def _try(self, plan: Plan, calls: Calls, memory: Memory) -> None:
        searched, verdict = self._explored, self._judge(calls)
        if verdict is None:
            searched.discarded += 1
            searched.plausible_discarded += self._space.why_extreme(calls) is None
            self._space.note_refusal(plan)
            return
        searched.compared += 1
        searched.plausible_compared += not verdict.extreme or not self._space.why_extreme(calls)
        if self._news(verdict):
            verdict = self._confirm(calls) or replace(verdict, found=[])
            for identity, difference in self._news(verdict).items():
                failure = self._failures[identity] = self._shrunk(verdict, difference)
                if not failure.extreme:
                    trial = failure.run.trial
                    memory.keep(trial.calls, trial.label, str(identity[-1]))
        searched.excused += verdict.excused

    def _news(self, verdict: _Verdict) -> dict[tuple[object, ...], Difference]:
        """A fault is its symptom, its output and what brings it out. Each is reported once."""
        news: dict[tuple[object, ...], Difference] = {}
        for difference in verdict.found:
            symptom = difference.code, difference.key
            has_error = [(*symptom, cause) in self._failures for cause in (_SIZES, _VALUES)]
            if verdict.extreme and any(has_error):
                continue
            cause = verdict.extreme or self._cause(verdict, difference)
            earlier = self._failures.get((*symptom, cause))
            if earlier is None or _excess(earlier.difference) < _CLEARLY <= _excess(difference):
                news[(*symptom, cause)] = difference
        return news

    def _cause(self, verdict: _Verdict, difference: Difference) -> str:
        """Sizes are the cause if the example's own values fail at them too."""
        space = self._space
        sizes = [sizes_in(space.model.axes, call) for call in verdict.run.trial.calls]
        if all(some == space.sizes.usual for some in sizes):
            return _VALUES
        plain = self._judge([space.at(some) for some in sizes])
        return _SIZES if plain and plain.matching(difference) else _VALUES

    def _shrunk(self, verdict: _Verdict, difference: Difference) -> Failure:
        def same(other: _Verdict | None) -> Difference | None:
            found = (
                other.matching(difference) if other and other.extreme == verdict.extreme else None
            )
            is_clear = found and _excess(found) >= min(_excess(difference), _CLEARLY)
            return found if is_clear else None

        tries = min(
            _WARNING_TRIES if verdict.extreme else _SHRINK_TRIES,
            self._affordable // (4 if verdict.extreme else 1),
        )
        if difference.code in ("crash", "timeout"):
            tries = 0 if verdict.extreme or difference.code == "timeout" else _WARNING_TRIES
        calls = verdict.run.trial.calls[: difference.call]
        smaller = shrink(calls, self._space, lambda some: bool(same(self._judge(some))), tries)[1:]
        label = f"generated, shrunk, seed {self._reference.seed}"
        # The quick verdict that guides the shrinking can slide into mere rounding.
        for candidate in smaller[:-4:-1]:
            confirmed = self._confirm(candidate, label)
            if confirmed and (found := same(confirmed)):
                unshrunk = Failure(verdict.run, difference, verdict.extreme)
                return Failure(confirmed.run, found, confirmed.extreme, unshrunk)
        done = verdict.run
        if tries and not smaller:  # it was as small as it gets
            done = replace(done, trial=replace(done.trial, label=label))
        return Failure(done, difference, verdict.extreme)

    def _judge(self, calls: Calls, label: str | None = None) -> _Verdict | None:
        """None if the eager model refuses. The noise is measured only if there is a difference."""
        reference = self._reference
        trial = reference.attempt(calls, self._runner, label or f"generated, seed {reference.seed}")
        if trial is None:
            return None
        extreme = self._space.why_extreme(trial.calls) or self._why_undefined(trial)
        trial = trial if extreme == TINY else reference.at_usual_scale(trial)
        done = run_file(self._session, self._schema, reference.model, trial)
        verdict = self._verdict(done, done.trial, extreme)
        if any(difference.key for difference in verdict.found):
            verdict = self._verdict(done, reference.calibrate(done.trial, self._runner), extreme)
        return verdict

    def _confirm(self, calls: Calls, label: str | None = None) -> _Verdict | None:
        """The full verdict, from a new copy of the model: earlier inputs may have changed it."""
        reference = self._reference
        self._runner = reference.runner()
        verdict = self._judge(calls, label)
        if verdict is None or not any(difference.key for difference in verdict.found):
            return verdict
        done, extreme = verdict.run, None if verdict.extreme == _OVERFLOW else verdict.extreme
        actuals = [
            {k: v for k, v in step.items() if k not in self._left_out} for step in done.steps
        ]
        trial = reference.reconsider(done.trial, actuals, self._runner)
        if not extreme and self._hides_nan(trial):
            extreme = _NO_NUMBER
        return self._verdict(done, trial, extreme)

    def _verdict(self, done: FileRun, trial: Trial, extreme: str | None) -> _Verdict:
        done = replace(done, trial=trial)
        found, excused = differences(done, self._measure, self._left_out)
        if found and all(difference.comparison.overflows for difference in found):
            extreme = extreme or _OVERFLOW
        return _Verdict(done, found, excused, extreme)

    def _why_undefined(self, trial: Trial) -> str | None:
        values = ((key, expected.value) for step in trial.steps for key, expected in step.items())
        usual = self._reference.usual_nans
        return _NO_NUMBER if any(k not in usual and (v != v).any() for k, v in values) else None

    def _hides_nan(self, trial: Trial) -> bool:
        """As `log(p).argmax()` does, once an input that was positive is not."""
        profiles = self._space.profiles
        inputs = ((profiles[n], t) for call in trial.calls for n, t in call.tensors().items())
        flips_sign = any(profile.flips_sign(tensor) for profile, tensor in inputs)
        return flips_sign and self._runner.makes_nan(trial.calls)
