"""The `outputs` check: on a first call, the file returns what the model returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from harness.checks import advice
from harness.checks.boxes import detections
from harness.checks.coverage import coverage_of, why_no_evidence
from harness.checks.file_runs import FileRun
from harness.checks.generated import errors_of_the_search
from harness.checks.inner import check_inner
from harness.checks.language import scores_on_text
from harness.checks.metric import check_metric
from harness.checks.noise.rule import check_noise
from harness.checks.observed import Observed
from harness.checks.outcome import Evidence, Outcome, on_input, subject_of, title, worded
from harness.core.arrays import is_float
from harness.core.findings import Finding
from harness.core.schema import UNMATCHED, Key, Port, Schema
from harness.core.wording import listed
from harness.model.inputs.axes import Axis
from harness.reference.trials import Reference
from harness.verdict.judge import Difference
from harness.verdict.severity import graded
from harness.verdict.tolerance import Tolerances, relative_tolerance

_ON_PURPOSE = "if that is on purpose, name the file's outputs with bind="


def check_outputs(seen: Observed, tolerances: Tolerances) -> Outcome:
    if seen.pairing.fault or seen.pairing.obstacle:
        return check_noise(seen, tolerances)
    outcome = _check_values(seen, tolerances)
    if not outcome.errors:  # a wrong value would be reported again as a wrong distribution
        outcome.join(check_noise(seen, tolerances))
    return outcome


def _check_values(seen: Observed, tolerances: Tolerances) -> Outcome:
    reference, schema, runs = seen.reference, seen.schema, seen.runs
    is_ours = seen.setup.producer.given is None
    outcome = Outcome()
    for run in runs:
        for axis in run.frozen:
            _report_frozen(outcome, axis, run)
        if run.steps:
            _compare_first_call(outcome, reference, schema, run, tolerances, is_ours)
            _report_rows(outcome, reference, run)
            for finding in check_declared_shapes(run.shapes[0], schema.inputs):
                outcome.add(on_input(finding, run.trial))
        elif run.failure:
            outcome.add(on_input(run.failure, run.trial), Evidence(run))
    for finding in (
        *_unresized_axes(reference),
        *(() if is_ours else _left_out(reference, schema)),
        *_check_order(reference, schema),
        *_check_port_names(reference, schema),
    ):
        outcome.add(finding)
    if outcome.margin is None and not outcome.errors:
        outcome.skipped = "the model returns nothing; it only changes state"
    if seen.job.metric and not seen.view.file:
        outcome.join(check_metric(seen))
    if not seen.view.name:
        outcome.text_scores = scores_on_text(seen)
        outcome.detections = tuple(detections(seen)) if seen.model.case.fitting.boxes else ()
    if not outcome.errors and runs[0].steps:
        outcome.join(check_inner(seen))
    if runs[0].steps and "generated" not in seen.job.checks:  # a search that was made for evidence
        outcome.join(errors_of_the_search(seen))
    if runs[0].steps and not outcome.errors and (why := why_no_evidence(seen)):
        outcome.skipped, remedy = why, "give Case(samples=...) an input with real results"
        outcome.findings.append(
            graded(Finding("value", "model", why, cause="no-evidence")).with_rows(next=remedy)
        )
    if runs[0].steps and (
        "generated" not in seen.job.checks or seen.job.examples == 0 or seen.search.skipped
    ):
        outcome.coverage = coverage_of(seen)
    return outcome


def check_declared_shapes(
    shapes: Mapping[Port, tuple[int, ...]], inputs: Sequence[Port]
) -> Iterator[Finding]:
    """Other runtimes plan memory by the declared shapes, so those must be true as well. The name
    of an axis means something only if an input has it: exporters make the others up."""
    sizes: dict[str, int] = {}
    promised = {dim for port in inputs for dim in port.shape or ()}
    for port, actual in shapes.items():
        if port.shape is None:
            continue
        wanted = [
            dim
            if isinstance(dim, int)
            else sizes.setdefault(dim, size)
            if dim and dim in promised
            else size
            for dim, size in zip(port.shape, actual, strict=False)
        ]
        if len(port.shape) != len(actual) or tuple(wanted) != actual:
            declared = ", ".join(
                f"{dim}={sizes[dim]}" if dim in sizes and isinstance(dim, str) else str(dim or "?")
                for dim in port.shape
            )
            text = f'"{port.name}" is declared as [{declared}] but has shape {list(actual)}'
            kept = zip(port.shape, wanted, actual, strict=False)
            true = [str(dim) if dim and size == seen else "?" for dim, size, seen in kept]
            true = true if len(port.shape) == len(actual) else ["?"] * len(actual)
            finding = Finding("shape", port.name, text, cause="declared-shape")
            yield finding.with_rows(true=f"[{'; '.join(true)}]")


def later_shape_faults(run: FileRun, schema: Schema) -> Iterator[tuple[int, Finding]]:
    """Declared shapes that hold on the first call and not on a later one, with that call."""
    first = check_declared_shapes(run.shapes[0], schema.inputs) if run.shapes else ()
    wrong_at_once = {finding.subject for finding in first}
    for call, shapes in enumerate(run.shapes[1:], 2):
        for finding in check_declared_shapes(shapes, schema.inputs):
            if finding.subject not in wrong_at_once:
                yield call, finding


def _compare_first_call(
    outcome: Outcome,
    reference: Reference,
    schema: Schema,
    run: FileRun,
    tolerances: Tolerances,
    is_ours: bool,
) -> None:
    trial, actuals, verdict = run.trial, run.steps[0], run.verdict(tolerances)
    in_cache = [d.key for d in verdict.differences if d.call == 1 and _is_cached(d.key, reference)]
    later_in_cache = [*filter(None, in_cache[1:])]  # each layer's follows from the one before
    for key, expected in trial.steps[0].items():
        if key.role != "user":
            continue
        subject, name = subject_of(key, reference), title(key, schema)
        if key not in actuals:
            finding = Finding(
                "missing-output", subject, f"the file does not return {name}", cause="not-returned"
            )
            finding = on_input(finding, trial).with_rows(next=None if is_ours else _ON_PURPOSE)
            outcome.add(finding, Evidence(run, key))
            continue
        uses_noise, dtype = tolerances.of(key) is None, expected.value.dtype
        comparison = verdict.of(0, key)
        if uses_noise and not trial.is_calibrated:  # a share of less than its real tolerance
            comparison = replace(comparison, margin=0.0)
        outcome.compared(comparison, subject)
        if comparison.code and key not in later_in_cache:
            is_stale = any(dropped.role == "state" for dropped in schema.dropped)
            finding = worded(Difference(comparison.code, key, 1, comparison), schema, reference)
            remedy = advice.for_training(reference.behaviour) or advice.STALE_STATE * is_stale
            also = listed(k.source for k in later_in_cache) if key in in_cache else None
            finding = on_input(finding, trial).with_rows(also=also, next=remedy)
            outcome.add(finding, Evidence(run, key))
        elif comparison.weakness and not comparison.code:
            text = f"{name} agrees, but that says little: {comparison.weakness}"
            outcome.add(
                on_input(graded(Finding("value", subject, text, cause="weak-evidence")), trial)
            )
        if uses_noise and is_float(dtype) and not expected.calibrated:
            bound = relative_tolerance(dtype, calibrated=False)
            outcome.notes.append(f"no wider run to calibrate with: {dtype} is held to {bound:.1e}")
    for key in actuals.keys() - trial.steps[0].keys() - {UNMATCHED}:
        if key.role == "user":
            text = f"the file returns {key.source}, and the model does not"
            outcome.add(on_input(Finding("shape", key.source, text, cause="spare-output"), trial))


def _is_cached(key: Key | None, reference: Reference) -> bool:
    """Whether it lies in a container of outputs that is fed back as a whole."""
    sources = (s for s in reference.model.case.feedback.values() if isinstance(s, str))
    return key is not None and any(key.source.startswith(f"{source}.") for source in sources)


def _report_rows(outcome: Outcome, reference: Reference, run: FileRun) -> None:
    if any(expected.is_row_set for expected in run.trial.steps[0].values()):
        outcome.notes.append("selected rows were matched as a set")
        outcome.explained_by.add("unordered rows")
    if run.excused_rows:
        outcome.notes.append("rows at a threshold, which only one side has, were excused")
        outcome.explained_by.add("near ties")
        outcome.excused = (outcome.excused or 0) + run.excused_rows
    for subject in (subject_of(key, reference) for key in run.reordered):
        text = f"the rows of {subject} are PyTorch's, but not in its order of falling scores"
        outcome.add(on_input(graded(Finding("value", subject, text, cause="row-order")), run.trial))


def _report_frozen(outcome: Outcome, axis: Axis, run: FileRun) -> None:
    text = f"axis {axis.index} of {axis.input} is fixed in the file"
    if axis.optional:
        outcome.notes.append(f"{text}, as Dim.AUTO allows")
    else:
        finding = Finding(
            "shape", axis.input, f"{text}, but the case makes it dynamic", cause="axis-fixed"
        )
        outcome.add(finding, Evidence(FileRun(replace(run.trial, sizes={}))))


def _unresized_axes(reference: Reference) -> Iterator[Finding]:
    tried = {symbol for trial in reference.trials for symbol in trial.sizes}
    for axis in reference.model.axes:
        if not (axis.symbol in tried or axis.optional or reference.contract.fixes(axis.symbol)):
            text = (
                f"dynamic axis {axis.symbol!r} was checked at one size only: the eager model "
                "refused every other size that was tried"
            )
            yield graded(Finding("shape", axis.symbol, text, cause="one-size"))


def _left_out(reference: Reference, schema: Schema) -> Iterator[Finding]:
    for key in schema.omitted:
        text = f"the file leaves out {title(key, schema)}, so that was not compared"
        yield graded(Finding("missing-output", subject_of(key, reference), text, cause="left-out"))
    fed = {port.source for port in schema.inputs if port.role == "user"}
    for name in reference.model.call.tensors():
        if (
            fed.isdisjoint((name, name.rpartition(".")[0]))
            and Key("mutated-input", name) in reference.behaviour.read
        ):
            text = f"the file has no input for {name}, which the model reads"
            yield graded(Finding("name", name, text, cause="left-out"))


def _check_order(reference: Reference, schema: Schema) -> Iterator[Finding]:
    in_model = reference.behaviour.outputs
    in_file = [
        port.source for port in schema.outputs if port.role == "user" and port.source in in_model
    ]
    is_in_order = in_file == [source for source in in_model if source in in_file]
    if not (is_in_order or reference.model.case.fitting.goes_by_name):
        text = f"the file returns {', '.join(in_file)}: right by name, but not in the model's order"
        yield graded(Finding("name", "outputs", text, cause="port-name"))
    for port in schema.outputs:
        if port.key == UNMATCHED and port.name not in reference.model.case.fitting.placeholders:
            text = f'the model has nothing like the output "{port.name}", so it was not compared'
            yield graded(Finding("name", port.name, text, cause="extra-output"))


def _check_port_names(reference: Reference, schema: Schema) -> Iterator[Finding]:
    """A port that was bound by position may be right, and still mislead whoever goes by name."""
    case, outputs = reference.model.case, reference.behaviour.outputs
    promised = [
        (
            schema.inputs,
            {s: n for s, n in reference.model.input_names.items() if n in (case.input_names or ())},
        ),
        (schema.outputs, dict(zip(outputs, case.output_names or (), strict=False))),
    ]
    for ports, names in promised:
        for port in ports:
            if port.role == "user" and names.get(port.source, port.name) != port.name:
                text = f'{names[port.source]} was bound by position to "{port.name}" of the file'
                yield graded(Finding("name", names[port.source], text, cause="port-name"))
    for port in schema.outputs:
        if port.name in outputs and port.name != port.source and not case.output_names:
            text = f'the output "{port.name}" of the file is not the model\'s {port.name}'
            yield graded(
                Finding("name", port.name, f"{text}, but its {port.source}", cause="port-name")
            )
