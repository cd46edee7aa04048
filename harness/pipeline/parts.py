"""Verifying one case, or a model in parts with what holds across its files."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from harness.checks.decoding import check_decoding
from harness.checks.outcome import Outcome
from harness.checks.parts import Identities, check_repeats, identities
from harness.checks.tasks import Task
from harness.core.budget import SPENT, OutOfBudget, budget_left, within_budget
from harness.core.errors import UsageError
from harness.core.job import Job
from harness.core.progress import step
from harness.model.case import Case
from harness.model.loading import load
from harness.model.parts import Parts, files_of, parse_parts
from harness.pipeline import run as pipeline
from harness.pipeline.options import check_case, job_for
from harness.pipeline.recipes import run_case
from harness.report.results import Report, Result
from harness.runtime.registry import runtime_of
from harness.supervisor.calls import in_the_child, noted
from harness.supervisor.parent import wants_a_child


def verified(case: Case | Parts, **options: Any) -> Report:
    if wants_a_child(options, by_default=False):
        return noted(*in_the_child(verify_here, case, options))
    return verify_here(case, options)


def verify_here(case: Case | Parts, options: dict[str, Any]) -> Report:
    if not isinstance(case, Mapping):
        check_case(case)
        return run_case(case, options)
    for name in (name for name in ("bind", "recipe", "metric") if options.get(name)):
        raise UsageError(f"{name} is for one file. Verify each part on its own.")
    parts = parse_parts(case)
    jobs = {
        name: job_for(options | {"onnx": file}, parts[name].fitted_to)
        for name, file in files_of(parts, options.get("onnx")).items()
    }
    job, reports = jobs[next(iter(parts))], list[Report]()
    with within_budget(job.budget):
        for name, part in parts.items():
            with within_budget(budget_left() / (len(parts) - len(reports))):
                reports.append(pipeline.run(part, jobs[name]))
        results = [result for report in reports for result in report.results]
        if len(parts) > 1 or not job.onnx:
            results += [*_across_parts(parts, results, job), *_chained(parts, jobs, results)]
    return Report(tuple(results), reports[0].environment)


def _across_parts(parts: Parts, results: Sequence[Result], job: Job) -> Iterator[Result]:
    """For each mode, a `ties` result that counts the weights which several parts store."""
    ties = {(result.case, result.mode): result for result in results if result.check == "ties"}
    builder = pipeline.builder_for("+".join(parts), job)
    known: dict[str, Identities] = {}
    for mode in dict.fromkeys(mode for _, mode in ties):
        by_file = {parts[name].fitted_to or name: name for name in reversed([*parts])}
        counted = [n for n in parts if n in by_file.values() and ties[n, mode].weights]
        if not job.weights:
            outcome = Outcome(skipped="weights=False: the files store no weights")
        elif len(counted) < 2:
            outcome = Outcome(skipped="fewer than two parts have a file with weights")
        else:
            known |= {name: identities(load(parts[name])) for name in counted if name not in known}
            outcome = check_repeats({n: (known[n], ties[n, mode].weights) for n in counted})
        yield builder.result(Task(mode, None, "ties"), outcome)


def _chained(parts: Parts, jobs: Mapping[str, Job], results: Sequence[Result]) -> Iterator[Result]:
    """A `state` result for each way to decode through the files that the cases were made for."""
    job = jobs[next(iter(parts))]
    fitted = {n: c for n, c in parts.items() if jobs[n].onnx == c.fitted_to}
    chain = next((case.fitting.chain for case in fitted.values() if case.fitting.chain), None)
    if chain is None or "state" not in job.checks or not job.weights:
        return
    runtime, builder = runtime_of(job), pipeline.builder_for("decoding", job)
    exact = {
        n: c for n, c in fitted.items() if not any(r.precision for r in results if r.case == n)
    }
    step("decoding through all parts")
    for provider in job.providers:
        task = Task("real", provider, "state")
        try:
            if runtime.why_unavailable(provider) is None:
                for decoding in chain.decodings(exact, runtime, provider, job.timeout):
                    yield builder.result(task, check_decoding(decoding, job))
        except OutOfBudget:
            yield builder.result(task, Outcome(skipped=SPENT))
