"""`shrink`: from the failure of a user's model to a script that holds almost none of it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from harness.checks.setup import Setup
from harness.core.errors import ExportError, UsageError, summarise
from harness.core.findings import Finding
from harness.core.progress import step
from harness.exporters.dispatch import exporter_at_work
from harness.exporters.dynamo import dynamic_shapes
from harness.hunting.causes import SYMPTOMS, symptom_of
from harness.hunting.examining import check_script_can, draft_of
from harness.hunting.judging import Fault, first_fault, first_to_show
from harness.hunting.shrinking import shrink
from harness.hunting.store.entry import NewEntry
from harness.hunting.store.likeness import error_words
from harness.model.case import Case
from harness.model.inputs.call import Call
from harness.model.loading import Model, load
from harness.pipeline import run as pipeline
from harness.pipeline.options import check_case, job_for
from harness.sources.programs.program import Program
from harness.sources.programs.recording import captured, taped

_OPENING = 60  # characters of an error, which say what kind it is


def shrink_case(
    case: Case, typed: Mapping[str, Any], seconds: float, **options: Any
) -> tuple[NewEntry, int] | str:
    """The entry and the model's number of operators, or else why there is no entry."""
    if isinstance(case, dict):
        raise UsageError("shrink takes one model. Name one of its parts.")
    check_case(case)
    options = {"providers": ["cpu"], **options}
    check_script_can(job := job_for(options))
    if case.fitted_to:
        raise UsageError(f"shrink needs a PyTorch model, and {case.fitted_to.name} is a file.")
    seen: list[tuple[Finding, Call | None]] = []

    def conclude(_: Setup, outcomes: pipeline.Outcomes, results: pipeline.Results) -> Any:
        if first := first_to_show(outcomes, results):
            seen.append((first[1], first[2].run.trial.call if first[2] else None))
        return results

    report = pipeline.run(case, job, pipeline.Overrides(conclude=conclude))
    if not seen:
        return "it passes" if report.ok else f"no single call shows its failure:\n{report}"
    (finding, call), reasons = seen[0], []
    for attempt in _faults(load(case), call, options | {"examples": 0}):
        if isinstance(attempt, str):
            reasons.append(attempt)
        elif _is_the_models(attempt, finding):
            small = shrink(attempt, options, seconds, hides_values=True)
            own = sum(v.code is None for v in small.program.values)
            draft = draft_of(small, typed, "a model")
            draft = replace(draft, entry=replace(draft.entry, own_tensors=own))
            return draft, len(attempt.program.operators)
    why = "; ".join(dict.fromkeys(reasons))
    return (
        f"its operators alone do not show the fault{f' ({why})' * bool(why)}. It may lie in a "
        "Python branch or a custom translation, and `verify` names the line"
    )


def _is_the_models(fault: Fault, finding: Finding) -> bool:
    """Writing the operators down may freeze a size, which is an export error of our own making."""
    ours, theirs = (error_words(one.headline)[:_OPENING] for one in (fault.finding, finding))
    is_another_error = finding.code == "export-error" and ours != theirs
    return symptom_of(fault) == SYMPTOMS[finding.code] and not is_another_error


def _faults(model: Model, call: Call | None, options: dict[str, Any]) -> Iterator[Fault | str]:
    for write_down in (taped, _exported, _at_fixed_sizes)[: 3 if model.axes else 2]:
        step("writing down the model's operators")
        try:
            program = write_down(model)
            if call and len(tensors := call.tensors()) == len(program.example):
                given = (tensor.detach().cpu() for tensor in tensors.values())
                program = program.triggered_by(dict(zip(program.example, given, strict=True)))
            if fault := first_fault(program, options, diagnoses=False).fault:
                yield fault
        except ExportError:
            yield "torch.export refuses the model"
        except Exception as error:
            yield summarise(error)[:200]


def _at_fixed_sizes(model: Model) -> Program:
    return taped(replace(model, axes=()))


def _exported(model: Model) -> Program:
    subject = model.copy()
    with exporter_at_work():
        exported = subject.program or torch.export.export(
            subject.module,
            subject.call.args,
            subject.call.kwargs,
            dynamic_shapes=dynamic_shapes(subject, as_dims=True),
        )
    return captured(model, exported)
