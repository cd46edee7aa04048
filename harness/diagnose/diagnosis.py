"""Which findings of a run are diagnosed, and how far."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from harness.checks.outcome import Evidence, Outcome
from harness.checks.tasks import Task
from harness.core.findings import Finding
from harness.core.progress import step
from harness.diagnose.context import DiagnosisContext
from harness.diagnose.diagnoser import Diagnoser, Problem
from harness.diagnose.proposals import Lead
from harness.diagnose.slips.slip import Slip
from harness.diagnose.symptom import Symptom
from harness.model.behaviour import Behaviour
from harness.report.results import Result, fault_of
from harness.verdict.severity import strictly

_MOST_DIAGNOSED = 5  # findings of one check, which is as many as are printed
_TINY_MODEL = 20  # operators

_OF_SLIPS = (
    *("wrong-value", "wrong-shape", "refused", "axis-fixed"),
    *("frozen-noise", "added-noise"),
)
_EXPLAINED = (
    *("too-new", "inner-value", "altered-weight", "broken-layer", "died", "out-of-memory"),
    *("frozen-noise", "added-noise", "noise-distribution", "training-mode", "lower-precision"),
    "not-as-configured",
)


def diagnosed(
    bench: DiagnosisContext, outcomes: Mapping[Task, Outcome], results: Mapping[Task, Result]
) -> dict[Task, Result]:
    done = {task: list(result.findings) for task, result in results.items()}
    first_on: dict[object, object] = {}
    slips: dict[str, tuple[Slip | None, Problem]] = {}  # by mode, which is by file
    for task, place, problem in _problems(bench, outcomes, results):
        finding = problem.finding
        provider = first_on.setdefault(fault_of(problem.result, finding), task.provider)
        diagnoser = Diagnoser(bench, problem)
        may_be_a_slip = bench.job.diagnose and _may_be_a_slip(problem)
        is_first = may_be_a_slip and task.mode not in slips
        if is_first:
            step("trying the usual slips")
            diagnoser.attempt("a slip", diagnoser.find_slip)
            slips[task.mode] = diagnoser.slip, problem
            if not diagnoser.slip:
                diagnoser.attempt("a contract", diagnoser.find_contract)
        slip, first = slips[task.mode] if may_be_a_slip else (None, problem)
        if slip and _is_on_one_input(first, problem):
            diagnoser.slip = slip
            if bench.job.bundles and is_first:
                diagnoser.attempt("the reproducer", diagnoser.write_bundle, is_timed=False)
            done[task][place] = diagnoser.finding()
        elif provider == task.provider and _deserves_diagnosis(
            finding, problem.evidence, bench.setup.behaviour
        ):
            step("finding what is to blame")
            done[task][place] = _diagnose(bench, problem, diagnoser)
    return {task: replace(results[task], findings=tuple(found)) for task, found in done.items()}


def first_lead(
    bench: DiagnosisContext, outcomes: Mapping[Task, Outcome], results: Mapping[Task, Result]
) -> Lead | None:
    """The first new error, diagnosed as far as `fix` needs to choose a remedy."""
    for _, _, problem in _problems(bench, outcomes, results):
        if problem.finding.severity == "error" and not problem.finding.known:
            diagnoser = Diagnoser(bench, problem)
            if _deserves_diagnosis(problem.finding, problem.evidence, bench.setup.behaviour):
                step("finding what is to blame")
                diagnoser.attempt("the stage", diagnoser.find_stage)
                diagnoser.attempt("the node", diagnoser.find_node)
                diagnoser.attempt("the pass", diagnoser.find_pass)
            return diagnoser.lead()
    return None


def first_symptom(
    bench: DiagnosisContext, outcomes: Mapping[Task, Outcome], results: Mapping[Task, Result]
) -> Symptom | None:
    errors = (p for _, _, p in _problems(bench, outcomes, results) if p.finding.severity == "error")
    return next(filter(None, (problem.symptom_on(bench) for problem in errors)), None)


def _problems(
    bench: DiagnosisContext, outcomes: Mapping[Task, Outcome], results: Mapping[Task, Result]
) -> Iterator[tuple[Task, int, Problem]]:
    errors = {error.identity for outcome in outcomes.values() for error in outcome.errors}
    for task, result in results.items():
        evidence = {_as_found(f): seen for f, seen in outcomes[task].evidence.items()}
        exported = bench.setup.exports.get(task.mode)
        for place, finding in enumerate(result.findings[:_MOST_DIAGNOSED]):
            seen, file = evidence.get(_as_found(finding)), exported.artifact if exported else None
            yield task, place, Problem(result, finding, seen, file, task.provider, errors)


def _as_found(finding: Finding) -> Finding:
    """Without what `strict` and the known faults have made of it."""
    rows = tuple(row for row in finding.rows if row[0] != "known")
    return replace(strictly(finding), known=None, rows=rows)


def _deserves_diagnosis(finding: Finding, seen: Evidence | None, behaviour: Behaviour) -> bool:
    """A run that passes must not wait for another export, unless the model is tiny."""
    if finding.known or finding.code in ("provider", "mode-mismatch", "timeout"):
        return False
    if finding.subject == "pass" or finding.cause in _EXPLAINED:
        return False
    is_tiny = behaviour.work.operators <= _TINY_MODEL and not behaviour.work.is_large
    return finding.severity == "error" or (seen is not None and is_tiny)


def _may_be_a_slip(problem: Problem) -> bool:
    finding, check = problem.finding, problem.result.check
    is_new = finding.severity == "error" and not finding.known
    return is_new and check in ("outputs", "generated") and finding.cause in _OF_SLIPS


def _is_on_one_input(one: Problem, other: Problem) -> bool:
    """A slip was shown to explain all outputs on that input, and no other error."""
    calls = [problem.evidence and problem.evidence.run.trial.call for problem in (one, other)]
    return calls[0] is calls[1]


def _diagnose(bench: DiagnosisContext, problem: Problem, diagnoser: Diagnoser) -> Finding:
    """A warning gets only its stage."""
    if bench.job.diagnose:
        diagnoser.attempt("the stage", diagnoser.find_stage)
    if problem.finding.severity == "error":
        if bench.job.diagnose:
            diagnoser.attempt("the node", diagnoser.find_node)
            diagnoser.attempt("the pass", diagnoser.find_pass)
            diagnoser.attempt("the layers", diagnoser.find_layers)
            diagnoser.attempt("a workaround", diagnoser.find_remedy)
        if bench.job.bundles and problem.finding.cause != "metric":
            diagnoser.attempt("the reproducer", diagnoser.write_bundle, is_timed=False)
    return diagnoser.finding()
