"""The checks that a set of options asks for, and the result that each is filed as."""

from dataclasses import dataclass, replace

from harness.checks.options import Options
from harness.checks.outcome import Outcome
from harness.core.findings import CheckName
from harness.exporters.graph_pass import name_of
from harness.report.known import mark_known
from harness.report.results import Result
from harness.runtime.providers import Provider

_FILE_CHECKS: tuple[CheckName, ...] = ("names", "ties")
_RUN_CHECKS: tuple[CheckName, ...] = ("outputs", "state", "generated")


@dataclass(frozen=True)
class Task:
    mode: str
    provider: Provider | None
    check: CheckName


def tasks_of(options: Options) -> list[Task]:
    tasks = []
    for mode in options.modes:
        tasks.append(Task(mode, None, "export"))
        tasks += [Task(mode, p, check) for p in options.providers for check in _RUN_CHECKS]
        tasks += [Task(mode, None, check) for check in _FILE_CHECKS]
    tasks += [Task(options.modes[-1], provider, "modes") for provider in options.providers]
    return [task for task in tasks if task.check in options.checks]


def exporter_name(options: Options) -> str:
    name = "file" if options.onnx else options.settings.exporter_name
    return f"{name}+{name_of(options.graph_pass)}" if options.graph_pass else name


def result_of(case: str, options: Options, task: Task, outcome: Outcome) -> Result:
    findings = outcome.findings
    if options.strict:
        findings = [replace(finding, severity="error") for finding in findings]
    result = Result(
        case=case,
        exporter=exporter_name(options),
        mode=task.mode,
        provider=task.provider.name if task.provider else None,
        check=task.check,
        status="skipped" if outcome.skipped else "passed",
        reason=outcome.skipped or "; ".join(dict.fromkeys(outcome.notes)) or None,
        findings=tuple(findings),
        lift=options.settings.lift,
        opset=options.settings.opset,
        provider_options=task.provider.options_text if task.provider else None,
        provider_share=outcome.provider_share,
        margin=outcome.margin,
        weights=outcome.weights,
        examples=outcome.examples,
        discarded=outcome.discarded,
        excused=outcome.excused,
    )
    return mark_known(result, options.known_faults)
