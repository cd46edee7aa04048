"""Applying the checks that a job asks for, and filing their outcomes as results."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from harness.checks.observed import Observed
from harness.checks.outcome import Outcome
from harness.checks.providers import check_share, compare_with_cpu, explain_precision
from harness.checks.registry import CHECKS
from harness.checks.setup import Setup
from harness.checks.views import joined
from harness.checks.weights import with_one_lost_name
from harness.core.budget import SPENT, OutOfBudget
from harness.core.errors import UnsupportedError
from harness.core.findings import CheckName, Finding
from harness.core.job import Job
from harness.core.providers import CPU, Provider
from harness.precision.views import View
from harness.report.known import KnownFault, mark_known
from harness.report.results import Result
from harness.verdict.severity import graded, strictly

_EAGER = re.compile("PyTorch|the eager model")


@dataclass(frozen=True)
class Task:
    mode: str
    provider: Provider | None
    check: CheckName


def tasks_of(job: Job) -> list[Task]:
    tasks = []
    for mode in job.modes:
        checks = (c for c in CHECKS.values() if c.per_mode or mode == job.modes[-1])
        for per_provider, group in groupby(checks, lambda check: check.per_provider):
            names = [check.name for check in group if check.name in job.checks]
            providers = job.providers if per_provider and job.weights else [None]
            tasks += [Task(mode, provider, name) for provider in providers for name in names]
    return tasks


def outcomes_of(setup: Setup) -> dict[Task, Outcome]:
    judge = _Applier(setup)
    outcomes = {task: judge.outcome(task) for task in tasks_of(setup.job)}
    for task in list(judge.applied):
        if name := CHECKS[task.check].leaves_to:
            other = replace(task, check=name)
            outcome = Outcome() if other in outcomes else judge.outcome(other)
            if any(f.severity == "error" or f.cause == "no-evidence" for f in outcome.findings):
                outcomes[other] = outcome
    # Whichever checks were selected, a failed or skipped export must show.
    exports = (Task(mode, None, "export") for mode in setup.exports)
    first = {task: outcomes.get(task) or judge.outcome(task) for task in exports}
    judge.views.clear()  # they refer back to it, and would keep the model until a full collection
    outcomes = {
        task: outcome for task, outcome in first.items() if outcome.findings or outcome.skipped
    } | outcomes
    for outcome in outcomes.values() if setup.behaviour.is_a_file else ():
        outcome.reword(lambda text: _EAGER.sub("the reference", text))
    return outcomes


def as_shipped_on_the_cpu(setup: Setup, mode: str) -> Observed:
    views = _Applier(setup).at(mode, CPU).views
    return next(seen for seen in views if not seen.view.name)


def note_lost_runs(outcomes: Mapping[Task, Outcome], deaths: Sequence[Finding]) -> None:
    """To die of an input that was made up is PyTorch's way of refusing it."""
    if deaths:
        first = min(outcomes, key=lambda t: (t.check != "generated", bool(outcomes[t].skipped)))
        note = f"inputs that were discarded because PyTorch crashed or hung: {len(deaths)}"
        headline = f"{deaths[0].headline} on an input that was made up, so that was discarded"
        outcomes[first].notes.append(note)
        outcomes[first].add(
            graded(replace(deaths[0], headline=headline, subject="inputs"), "undefined")
        )


class _Applier:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._refused: set[tuple[str, Provider]] = set()
        self.views: dict[tuple[str, Provider | View | None], Observed] = {}
        self.applied: list[Task] = []

    def outcome(self, task: Task) -> Outcome:
        check, tolerances = CHECKS[task.check], self._setup.tolerances
        seen, outcomes = self.at(task.mode, task.provider), dict[Observed, Outcome]()
        try:
            if task.provider is None:
                if check.per_provider and seen.file:
                    return Outcome(skipped="weights=False: the file was not run")
                return check.rule(seen, tolerances)
            if unavailable := self._unavailable(task.mode, task.provider):
                return unavailable
            self.applied.append(task)
            views = seen.views if check.per_mode else [seen]
            shipped = next(view for view in views if not view.view.name)
            for view in views:
                outcomes[view] = check.rule(view, view.tolerances)
            if unused := check_share(task.provider, shipped.share):
                return unused
            if check.asks_the_cpu and task.provider.name != CPU.name:
                on_cpu = check.rule(shipped.on(CPU), shipped.tolerances)
                outcomes[shipped] = compare_with_cpu(outcomes[shipped], on_cpu)
            if (other := task.provider.other) and (chosen := shipped.lower_precision):
                exact = shipped.on(task.provider.with_options(**other.exact))
                again = partial(check.rule, exact, shipped.tolerances)
                explain_precision(outcomes[shipped], other, chosen, again)
            outcome = joined(outcomes, check.name == "outputs")
        except UnsupportedError as reason:
            return Outcome(skipped=str(reason))
        except OutOfBudget:
            return next((o for o in outcomes.values() if o.errors), Outcome(skipped=SPENT))
        return replace(outcome, provider_share=shipped.share)

    def at(self, mode: str, where: Provider | View | None) -> Observed:
        plain = partial(View, "", tolerances=self._setup.tolerances, is_derived=False)
        view = where if isinstance(where, View) else plain(where)
        return self.views.setdefault((mode, where), Observed(self._setup, mode, view, self.at))

    def _unavailable(self, mode: str, provider: Provider) -> Outcome | None:
        """For a provider that was asked for: one error, on the first check that needs it."""
        if (reason := self._setup.runtime.why_unavailable(provider)) is None:
            return None
        if not provider.required or (mode, provider) in self._refused:
            return Outcome(skipped=reason, is_asked=provider.required)
        self._refused.add((mode, provider))
        finding = Finding("provider", provider.name, reason, cause="unavailable")
        return Outcome([finding.with_rows(next="`onnx-parity providers` lists what works here")])


@dataclass(frozen=True)
class ResultBuilder:
    """What the results of one case have in common."""

    case: str
    producer: str
    job: Job
    known_faults: Sequence[KnownFault]
    precision: str | None = None

    def result(self, task: Task, outcome: Outcome) -> Result:
        result = Result(
            case=self.case,
            exporter=self.producer,
            mode=task.mode,
            provider=task.provider.name if task.provider else None,
            runtime=task.provider.runtime if task.provider else None,
            check=task.check,
            status="skipped" if outcome.skipped else "passed",
            reason=outcome.skipped or "; ".join(dict.fromkeys(outcome.notes)) or None,
            findings=tuple(strictly(finding, self.job.strict) for finding in outcome.findings),
            lift=self.job.lift,
            opset=self.job.opset,
            provider_options=task.provider.options_text if task.provider else None,
            provider_share=outcome.provider_share,
            margin=outcome.margin,
            weights=outcome.weights,
            examples=outcome.examples,
            discarded=outcome.discarded,
            excused=outcome.excused,
            explained_by=tuple(sorted(outcome.explained_by)),
            precision=self.precision,
            coverage=outcome.coverage,
            is_asked=outcome.is_asked,
            similarity=tuple(outcome.similarity.values()),
            text_scores=outcome.text_scores,
            detections=outcome.detections,
        )
        result = mark_known(result, self.known_faults)
        return result.with_findings(with_one_lost_name(result.findings))

    def skipped(self, reason: str) -> list[Result]:
        """The results of a case that has no file, with an `export` result whatever was selected."""
        exports = (Task(mode, None, "export") for mode in self.job.modes)
        unasked = [task for task in exports if "export" not in self.job.checks]
        return [self.result(t, Outcome(skipped=reason)) for t in (*unasked, *tasks_of(self.job))]

    def cut_short(self, finding: Finding) -> list[Result]:
        """The results of a case that ended with this error."""
        first = Task(self.job.modes[0], None, "export")
        others = (task for task in tasks_of(self.job) if task != first)
        return [
            self.result(first, Outcome([finding])),
            *(self.result(task, Outcome(skipped=finding.headline)) for task in others),
        ]
