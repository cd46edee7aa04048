"""Running a file on a trial's inputs, with its results filed under their PyTorch names."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from harness.core.arrays import Array, is_float, is_half
from harness.core.errors import FaultError, summarise
from harness.core.findings import Finding
from harness.core.schema import NOISE_PORT, Key, Port, Schema
from harness.model.inputs.axes import Axis
from harness.model.inputs.call import Call
from harness.model.loading import Model
from harness.model.tensors import view_as_array
from harness.reference.feedback import Rollout, Wiring, is_choice
from harness.reference.trials import Reference, Trial
from harness.runtime.session import Runs
from harness.verdict.judge import Verdict, judge
from harness.verdict.tolerance import Tolerances


@dataclass
class FileRun:
    """What the file gave on each call of a trial, up to the `failure` that ended it.

    A trial is not run at all if the file has `frozen` an axis that the trial resizes. `shapes`
    has the actual shape of every port on each call, and `feeds` what went in. `choices` says,
    for each call and fed-back input of whole numbers, whether the file gave PyTorch's value.
    Sets of rows are in PyTorch's order in `steps`; `reordered` names those that were far from it.
    """

    trial: Trial
    feeds: list[dict[str, Array]] = field(default_factory=list)
    steps: list[dict[Key, Array]] = field(default_factory=list)
    shapes: list[dict[Port, tuple[int, ...]]] = field(default_factory=list)
    failure: Finding | None = None
    frozen: list[Axis] = field(default_factory=list)
    choices: list[tuple[int, str, bool]] = field(default_factory=list)
    reordered: list[Key] = field(default_factory=list)
    excused_rows: int = 0

    def verdict(self, tolerances: Tolerances, left_out: Collection[Key] = ()) -> Verdict:
        failure = self.failure.code if self.failure else None
        return judge(self.trial.steps, self.steps, tolerances, failure, left_out)


RunOn = Callable[[Trial], FileRun]


def run_file(
    session: Runs, schema: Schema, reference: Reference, trial: Trial, is_rounded: bool = False
) -> FileRun:
    """The file starts from the model's state, and from then on runs on its own."""
    model, trial = reference.model, without_omitted(trial, schema)
    done = FileRun(
        trial, frozen=[a for a in model.axes if a.symbol in trial.sizes and _is_frozen(a, schema)]
    )
    if done.frozen:
        return done
    values: dict[Key, Array] = {}
    placeholders = model.case.fitting.placeholders
    wiring, call = trial.wiring if isinstance(trial, Rollout) else None, trial.call
    for planned in trial.calls:
        try:
            call = _fed_back(done, wiring, call, planned) if wiring and done.steps else planned
        except FaultError as fault:
            done.failure = fault.finding
            break
        leaves = call.leaves()
        feeds = {
            port: values[_successor(port)]
            if _successor(port) in values
            else feed(port, model, call, leaves)
            for port in schema.inputs
        }
        done.feeds.append({port.name: array for port, array in feeds.items()})
        try:
            results = session.run(done.feeds[-1])
        except FaultError as fault:
            done.failure = fault.finding
            break
        values = {}
        shapes = {p: a.shape for p, a in feeds.items() if not (p.is_sequence or p.is_derived)}
        for port, result in zip(schema.outputs, results, strict=True):
            if isinstance(result, list):
                values |= {
                    Key(port.role, f"{port.source}.{i}"): item for i, item in enumerate(result)
                }
            else:
                values[port.key], shapes[port] = result, result.shape
        done.steps.append(values)
        done.shapes.append({p: s for p, s in shapes.items() if p.name not in placeholders})
    _align_rows(done, reference, is_rounded)
    return done


def _align_rows(run: FileRun, reference: Reference, is_rounded: bool) -> None:
    steps = [*run.trial.steps]
    for number, actual in enumerate(run.steps[: len(steps)]):
        if any(expected.is_row_set for expected in steps[number].values()):
            aligned = reference.align(run.trial, number, actual, is_rounded)
            steps[number], run.steps[number] = aligned.step, aligned.values
            run.trial = replace(run.trial, steps=steps)
            run.reordered += [] if is_rounded else aligned.reordered
            run.excused_rows += aligned.excused


def without_omitted(trial: Trial, schema: Schema) -> Trial:
    if not schema.omitted:
        return trial
    kept = [{k: v for k, v in step.items() if k not in schema.omitted} for step in trial.steps]
    return replace(trial, steps=kept)


def _fed_back(done: FileRun, wiring: Wiring, last: Call, planned: Call) -> Call:
    """The next call, from the file's own outputs."""
    for target, source in wiring.copied.items():
        if Key("user", source) not in done.steps[-1]:
            text = f"the file does not return {source}, which must feed {target}"
            raise FaultError(Finding("state", source, text, cause="later-call"))
    try:
        fed = wiring.advance(last, done.steps[-1])
    except Exception as error:
        text = f"the case's feedback fails on the file's outputs: {summarise(error)}"
        raise FaultError(Finding("state", "feedback", text, cause="later-call")) from error
    theirs, number = planned.tensors(), len(done.steps) + 1
    done.choices += [(number, n, t.equal(theirs[n])) for n, t in fed.items() if is_choice(t)]
    return planned.with_leaves({name: t for name, t in fed.items() if not is_choice(t)})


def feed(port: Port, model: Model, call: Call, leaves: dict[str, Any] | None = None) -> Any:
    """An array, or a list of them for a sequence. `leaves` are the call's, if they are at hand."""
    if port == NOISE_PORT:
        return np.array(call.noise, np.int64)
    if port.is_derived:
        return view_as_array(model.case.fitting.inputs[port.name](call.arguments))
    if port.role != "user":
        return view_as_array(model.weights_by_name[port.source].tensor)
    if port.is_sequence:
        return [view_as_array(tensor) for tensor in call.items_of(port.source).values()]
    leaf = (leaves or call.leaves())[port.source]
    array = view_as_array(leaf)
    if port.dtype and (isinstance(leaf, int | float) or narrows(array, port)):
        with np.errstate(over="ignore"):
            return array.astype(port.dtype)
    return array


def narrows(array: Array, port: Port) -> bool:
    """A file that was converted to half precision may take its inputs that way."""
    is_wide = is_float(array.dtype) and not is_half(array.dtype)
    return is_wide and port.dtype in ("float16", "bfloat16")


def _successor(port: Port) -> Key:
    """The output that feeds this input on the next call."""
    return Key("mutated-input", port.source) if port.role == "user" else port.key


def _is_frozen(axis: Axis, schema: Schema) -> bool:
    return any(
        port.key == Key("user", axis.input)
        and axis.index < len(port.shape or ())
        and isinstance((port.shape or ())[axis.index], int)
        for port in schema.inputs
    )
