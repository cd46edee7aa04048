"""From a case to its report: the checks, their results, and a diagnosis of each failure."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness.api.foreign import with_axes_of_the_file, without_links
from harness.checks.attribution import attributed, blamed
from harness.checks.observed import Examination, Obtain, Produce
from harness.checks.options import Options
from harness.checks.outcome import Evidence, Outcome
from harness.checks.tasks import result_of, tasks_of
from harness.core.errors import UnsupportedError
from harness.core.findings import CheckName, Code, Finding
from harness.core.progress import step
from harness.core.threads import thread_budget
from harness.diagnose.diagnosis import Problem, diagnose
from harness.diagnose.workbench import Workbench
from harness.exporters.dispatch import check_present
from harness.exporters.producers import Exported
from harness.model.case import Case
from harness.model.isolation import threads_at_most
from harness.reference.trials import Reference
from harness.report.results import Report, Result, environment
from harness.runtime.providers import Provider

Prepare = Callable[[], tuple[Reference, Obtain]]

_MOST_DIAGNOSED = 5  # findings of one check, which is as many as are printed
_TINY_MODEL = 20  # operators


def judge(case: Case, options: Options, prepare: Prepare | None = None) -> Report:
    """`prepare` may bring a reference, and exports, that were made earlier."""
    with (
        tempfile.TemporaryDirectory(prefix="onnx-parity-") as folder,
        threads_at_most(thread_budget()),
    ):
        made: dict[str, Exported] = {}

        def afresh(mode: str, make: Produce) -> Exported:
            if mode not in made:
                Path(folder, mode).mkdir()
                made[mode] = make(Path(folder, mode, "model.onnx"))
            return made[mode]

        step("running the model")
        try:
            if options.onnx is None:
                check_present(options.settings)
            else:
                options = without_links(options, Path(folder, "given"))
                if (adapted := with_axes_of_the_file(case, options)) is not case:
                    case, prepare = adapted, None
            reference, obtain = prepare() if prepare else (Reference(case, options.seed), afresh)
        except UnsupportedError as reason:
            skip = Outcome(skipped=str(reason))
            results = [result_of(case.name, options, task, skip) for task in tasks_of(options)]
        else:
            # On small tensors more threads gain nothing, and on a busy machine they wait for
            # each other for far longer than the work takes.
            with threads_at_most(None if reference.behaviour.work.is_heavy else 1):
                results = list(_results(reference, options, obtain, Path(folder)))
    return Report(tuple(results), environment(options.seed, options.worker.versions()))


def _results(
    reference: Reference, options: Options, obtain: Obtain, folder: Path
) -> Iterator[Result]:
    examination = Examination(reference, options, obtain, folder=folder)
    case, outcomes = reference.model.case, examination.outcomes()
    results = {
        task: result_of(case.name, options, task, outcome) for task, outcome in outcomes.items()
    }
    if examination.precision != "full":  # a diagnosis and a bundle go by single elements
        for task, result in results.items():
            similarity = tuple(outcomes[task].similarity.values())
            results[task] = replace(result, precision=examination.precision, similarity=similarity)
    before: list[Result] = []
    if (
        options.graph_pass
        and options.onnx is None
        and any(result.status == "failed" for result in results.values())
    ):
        step("checking the export without the pass")
        plain = replace(options, graph_pass=None)
        found = Examination(reference, plain, obtain).outcomes()
        before = [result_of(case.name, plain, task, outcome) for task, outcome in found.items()]
        results = {task: attributed(result, before) for task, result in results.items()}
        # No other export can stand for this file, so it is diagnosed as one made elsewhere.
        options = replace(options, onnx=folder)
    recheck = partial(_recheck, reference, options)
    bench = Workbench(reference, options, examination.tolerance_of, recheck, folder)
    errors: set[tuple[Code, str]] = {
        finding.identity
        for outcome in outcomes.values()
        for finding in outcome.findings
        if finding.severity == "error"
    }
    for task, outcome in outcomes.items():
        result = results[task]
        evidence = {finding.message: seen for finding, seen in outcome.evidence.items()}
        findings = list(result.findings)
        for place, finding in enumerate(findings[:_MOST_DIAGNOSED]):
            seen = evidence.get(finding.message)
            if examination.precision == "full" and _deserves_diagnosis(finding, seen, reference):
                step("finding what is to blame")
                file = examination.export(task.mode).artifact
                problem = Problem(result, finding, seen, file, task.provider, errors)
                findings[place] = diagnose(bench, problem)
        result = replace(result, findings=tuple(findings))
        yield blamed(result) if before else result


def _deserves_diagnosis(finding: Finding, seen: Evidence | None, reference: Reference) -> bool:
    """A run that passes must not wait for another export, unless the model is tiny."""
    if finding.known or finding.code in ("provider", "mode-mismatch", "timeout"):
        return False
    if finding.subject == "pass" or finding.cause == "too-new":
        return False  # the cause is known
    work = reference.behaviour.work
    is_tiny = work.operators <= _TINY_MODEL and not work.is_heavy
    return finding.severity == "error" or (seen is not None and is_tiny)


def _recheck(
    reference: Reference,
    options: Options,
    exported: Exported,
    provider: Provider | None,
    checks: Sequence[CheckName],
) -> list[Finding]:
    providers = (provider,) if provider else options.providers[:1]
    options = replace(options, modes=("real",), providers=providers, checks=tuple(checks))
    examination = Examination(
        reference,
        replace(options, onnx=None, graph_pass=None),
        lambda *_: exported,
        remembers=False,
    )
    findings = (f for outcome in examination.outcomes().values() for f in outcome.findings)
    return [finding for finding in findings if finding.severity == "error"]
