"""The one way from a case to its report. Other entry points stop early, or bring their parts."""

import tempfile
import traceback
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from harness.artifact.noise.sources import has_noise
from harness.artifact.storage.reading import load_graph
from harness.checks.attribution import add_own_errors, attributed, blamed, counted_in_full
from harness.checks.latency import with_latency
from harness.checks.outcome import Outcome
from harness.checks.setup import Setup
from harness.checks.tasks import ResultBuilder, Task, note_lost_runs, outcomes_of
from harness.checks.tolerances import tolerances_for
from harness.core.budget import SPENT, OutOfBudget, check_budget, within_budget
from harness.core.errors import FaultError, UnsupportedError, UsageError, summarise
from harness.core.findings import Finding
from harness.core.job import Job
from harness.core.progress import announce, found_so_far, step
from harness.core.stacks import with_stack
from harness.core.supervision import DiedError, whole_case
from harness.core.threads import thread_budget
from harness.diagnose.context import DiagnosisContext
from harness.diagnose.diagnosis import diagnosed
from harness.exporters import dispatch
from harness.exporters.given import Given
from harness.exporters.graph_pass import AfterPass, Shipped
from harness.exporters.producers import Export, Producer
from harness.exporters.registry import settings_of
from harness.model.behaviour import Behaviour, observe
from harness.model.case import Case, changed
from harness.model.isolation import threads_at_most
from harness.model.loading import Model, load, load_fake
from harness.pipeline.options import with_ports
from harness.pipeline.overlap import BackgroundExport
from harness.reference.generate.profile import profiles_of
from harness.reference.trials import Reference
from harness.report.known import load_known_faults, mark_known, misspelt
from harness.report.results import Report, Result, environment
from harness.runtime.registry import runtime_of
from harness.sources.onnx_files.wrapping import against_itself, wrapped
from harness.verdict.tolerance import Tolerances

Outcomes = Mapping[Task, Outcome]
Results = dict[Task, Result]
Conclude = Callable[[Setup, Outcomes, Results], Results]


def with_diagnoses(setup: Setup, outcomes: Outcomes, results: Results) -> Results:
    if setup.reference:
        return diagnosed(DiagnosisContext(setup, setup.reference), outcomes, results)
    return results


@dataclass(frozen=True)
class Overrides:
    """Where the eager side and the exports come from, for a caller who has them already.
    `conclude` is the last step that sees the files. A search over throwaway programs `remembers`
    no failing input."""

    reference: Callable[[Case, int], Reference] = Reference
    producer: Callable[[Export], Producer] = lambda export: export
    conclude: Conclude = with_diagnoses
    remembers: bool = True


_AFRESH = Overrides()


def run(case: Case, job: Job, overrides: Overrides = _AFRESH) -> Report:
    job = against_itself(case, job)
    builder = builder_for(case.name, job)
    try:
        with (
            within_budget(job.budget),
            whole_case(case.name, job.timeout) as lost_runs,
            tempfile.TemporaryDirectory(prefix="onnx-parity-") as folder,
            threads_at_most(thread_budget()),
            closing(BackgroundExport(job, Path(folder))) as background,
        ):
            setup = set_up(case, job, Path(folder), overrides, background)
            setup.exports.update(background.finish(setup.work_ahead))
            # On small tensors more threads gain nothing, and on a busy machine they wait for
            # each other for far longer than the work takes.
            with threads_at_most(None if setup.behaviour.work.is_large else 1):
                results = _results(setup, builder, lost_runs, overrides)
    except UnsupportedError as reason:
        results = builder.skipped(str(reason))
    except OutOfBudget:
        results = builder.skipped(SPENT)
    except DiedError as died:
        results = builder.cut_short(died.finding)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        if job.isolate is False:  # for a debugger
            raise
        results = builder.cut_short(unforeseen(error))
    announce(misspelt(builder.known_faults, results))
    return Report(tuple(results), environment(job.seed, runtime_of(job).versions()))


def unforeseen(error: BaseException) -> Finding:
    headline = f"the check could not go on: {summarise(error)}"
    finding = Finding("crash", "model", headline, cause="harness-error")
    frames = traceback.extract_tb(error.__traceback__)[::-1]
    finding = with_stack(finding, ((f.filename, f.lineno or 0, f.name) for f in frames))
    return finding.with_rows(next="isolate=False raises it, with its traceback")


def set_up(
    case: Case,
    job: Job,
    folder: Path,
    overrides: Overrides = _AFRESH,
    background: BackgroundExport | None = None,
) -> Setup:
    """All that comes before an export. Raises UnsupportedError with the reason for a skip."""
    check_budget()
    step("running the model")
    if case.custom_ops:
        job = replace(job, custom_ops=(*case.custom_ops, *job.custom_ops))
    producer, runtime = _producer(job, overrides), runtime_of(job)
    if job.metric and not case.samples:
        raise UsageError(
            f"{case.name}: a metric is taken over Case(samples=...), and there are none."
        )
    case = changed(case, valid=(*case.valid, *job.valid)) if job.valid else case
    case = producer.fit(with_ports(wrapped(case, job), job.recipe))
    if not job.weights:
        model, behaviour = prepare(case, producer, "fake")
        return Setup(job, model, behaviour, None, producer, runtime, Tolerances(), folder)
    begin = partial(background.begin, producer) if background else lambda model, behaviour: None
    if overrides.reference is Reference:
        reference = Reference(case, job.seed, on_observed=begin)
    else:
        reference = overrides.reference(case, job.seed)
        begin(reference.model, reference.behaviour)
    if (
        reference.randomness.is_seeded
        and producer.given
        and not has_noise(load_graph(producer.given))
    ):
        reference = Reference(case, job.seed, pins_noise=False)  # the file may hold that very noise
    tolerances, model = tolerances_for(job, reference, producer.given), reference.model
    setup = Setup(
        job,
        model,
        reference.behaviour,
        reference,
        producer,
        runtime,
        tolerances,
        folder,
        remembers=overrides.remembers,
    )
    if case.domains:
        profiles_of(reference)  # refuses a bad domain before any export starts
    setup.rollouts  # noqa: B018 and likewise bad feedback
    return setup


def prepare(case: Case, producer: Producer, mode: str) -> tuple[Model, Behaviour]:
    """For a file that is not to be run. In fake mode no weight is ever built."""
    model = load_fake(case) if mode == "fake" else load(case)
    if producer.settings is not None:
        dispatch.check_supported(model, producer.settings, mode)
    return model, observe(model)


def builder_for(name: str, job: Job) -> ResultBuilder:
    versions = runtime_of(job).versions()
    faults = [fault for file in job.known_faults for fault in load_known_faults(file, versions)]
    return ResultBuilder(name, _producer(job).name, job, faults)


def _producer(job: Job, overrides: Overrides = _AFRESH) -> Producer:
    given = job.onnx and Given(job.onnx, job.bind, job.weights)
    first = given or overrides.producer(Export(settings_of(job), reuses=job.cache))
    return AfterPass(first, job.graph_pass) if job.graph_pass else first


def _results(
    setup: Setup, builder: ResultBuilder, lost_runs: Mapping[bytes, Finding], overrides: Overrides
) -> list[Result]:
    similar = setup.tolerances.similar
    builder = replace(builder, precision=similar.precision if similar else None)
    outcomes = outcomes_of(setup)
    note_lost_runs(outcomes, [*lost_runs.values()])
    before = _before_the_pass(setup, builder, outcomes)
    results = {task: builder.result(task, outcome) for task, outcome in outcomes.items()}
    if before:
        results = {task: attributed(result, before.get(task)) for task, result in results.items()}
    failed = [result for result in results.values() if result.status == "failed"]
    for error in (f for result in failed for f in result.findings if f.severity == "error"):
        found_so_far(error.headline)
    results = overrides.conclude(setup, outcomes, results)
    if builder.known_faults:  # a diagnosis may have given a finding another cause
        results = {task: mark_known(r, builder.known_faults) for task, r in results.items()}
    try:
        results = with_latency(setup, results) if setup.job.latency else results
    except (OutOfBudget, FaultError) as stop:
        announce([f"{builder.case} was not timed: {str(stop) or SPENT}"])
    done = [blamed(result) if before else result for result in results.values()]
    return [*map(counted_in_full, done)] if isinstance(setup.job.graph_pass, Shipped) else done


def _before_the_pass(setup: Setup, builder: ResultBuilder, outcomes: Outcomes) -> Results:
    """The results of the export alone. `outcomes` gain the errors that its faults would hide."""
    producer, has_errors = setup.producer, any(outcome.errors for outcome in outcomes.values())
    if not (isinstance(producer, AfterPass) and has_errors) or producer.given:
        return {}
    step("checking the export without the pass")
    exports = {mode: exported.before for mode, exported in setup.exports.items() if exported.before}
    plain = outcomes_of(replace(setup, producer=producer.producer, exports=exports))
    before = {task: builder.result(task, outcome) for task, outcome in plain.items()}
    if any(task.provider and outcome.errors for task, outcome in plain.items()):
        step("checking what the pass adds")
        add_own_errors(
            outcomes, outcomes_of(replace(setup, discounts=True, remembers=False)), before
        )
    return before
