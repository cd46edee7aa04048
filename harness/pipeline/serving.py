"""Where a serving pipeline first parts from PyTorch's: before the model, in it, or after it."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.arrays import Array
from harness.core.errors import UsageError, summarise
from harness.core.findings import Cause, Diagnosis, Finding
from harness.diagnose.slips.ports import ACTIVATIONS, activated
from harness.diagnose.slips.preparation import alike, is_same_input, pictures_of, slip_between
from harness.diagnose.slips.slip import Slip
from harness.model.case import Case
from harness.model.tensors import view_as_array
from harness.pipeline.parts import verified
from harness.sources.watching.pipelines import (
    ModelCall,
    Pipeline,
    run_actual,
    run_expected,
    values_of,
)
from harness.sources.watching.sessions import SessionCall
from harness.verdict.constants import CLEAR
from harness.verdict.expected import with_noise
from harness.verdict.judge import error_ratio, judge_value

BEFORE, IN, AFTER = "before the model", "in the model", "after the model"
IN_OR_AFTER = "in or after the model"


def first_parting(expected: Pipeline, actual: Pipeline, raw: object) -> Finding | None:
    wanted, ours = run_expected(expected, raw)
    got, theirs = run_actual(actual, raw)
    if len(ours) != len(theirs) and not isinstance(got, Exception):
        if wanted is None:  # it would equal any other
            raise UsageError("The two sides' calls cannot be paired, so each must return a result.")
        return _unpaired(ours, theirs, next(_after(wanted, got), None), raw)
    answers = []
    for model, file in zip(ours, theirs, strict=False):
        answer = _by_port(model.outputs, file.outputs)
        if _error(answer, file.outputs) > 1:
            found = _before(model, file, raw)
            if not (found or file.outputs) and isinstance(got, Exception):
                words = f"they part {BEFORE}: the file refuses its inputs: {summarise(got)}"
                return Finding("run-error", BEFORE, words, cause="preprocessing")
            if found := found or _in(model, file):
                return found
        answers.append({n: a for n, a in answer.items() if a.shape == file.outputs[n].shape})

    def after(change: Callable[[Array], Array]) -> Finding | None:
        """With PyTorch's results, so that the file's rounding cannot tip a tie."""
        given = [{name: change(array) for name, array in answer.items()} for answer in answers]
        return next(_after(wanted, run_actual(actual, raw, given)[0]), None)

    found = after(lambda array: array)
    for name, function in ACTIVATIONS.items() if found else ():
        with suppress(IndexError, RuntimeError):  # an output that it does not apply to
            if found and not after(partial(activated, function)):
                words = f"the results are equal once the file's outputs go through {name}"
                return Slip("output-activation", words, "apply that after the file").named_in(found)
    return found


def _unpaired(
    ours: list[ModelCall], theirs: list[SessionCall], found: Finding | None, raw: object
) -> Finding | None:
    """Where one file stands for several modules, only the two ends can be compared."""
    if found is None:
        return None
    if before := _before(replace(ours[0], outputs={}), theirs[0], raw):
        return before
    counts = f"PyTorch made {len(ours)} calls and onnxruntime {len(theirs)}, so they are not paired"
    headline = found.headline.replace(AFTER, IN_OR_AFTER, 1)
    return replace(found, subject=IN_OR_AFTER, headline=headline).with_rows(note=counts)


def _by_port(values: Mapping[str, Array], ports: Mapping[str, Array]) -> dict[str, Array]:
    """By name where that serves, and the others in order."""
    named = {name.replace(".", "_"): value for name, value in values.items()} | dict(values)
    taken = {id(named[port]) for port in ports if port in named}
    rest = (value for value in values.values() if id(value) not in taken)
    found = {port: named[port] if port in named else next(rest, None) for port in ports}
    return {port: value for port, value in found.items() if value is not None}


def _error(answer: Mapping[str, Array], outputs: Mapping[str, Array]) -> float:
    ratios = (
        error_ratio(a.astype(outputs[name].dtype), outputs[name]) for name, a in answer.items()
    )
    return max(ratios, default=np.inf)


def _before(model: ModelCall, file: SessionCall, raw: object) -> Finding | None:
    """A file may do part of the preparation itself. Then PyTorch's inputs take it further off."""
    inputs = {name: view_as_array(tensor) for name, tensor in model.call.tensors().items()}
    right = _by_port(inputs, file.feeds)
    wrong = [name for name, array in right.items() if not is_same_input(array, file.feeds[name])]
    if not wrong:
        return None
    name, answer = wrong[0], _by_port(model.outputs, file.outputs)
    with suppress(Exception):
        feeds = file.feeds | {n: array.astype(file.feeds[n].dtype) for n, array in right.items()}
        results = file.session.run([*answer], feeds) if answer else []
        if _error(answer, dict(zip(answer, results, strict=True))) > _error(answer, file.outputs):
            return None
    finding = _difference(
        BEFORE, f"the input {name}", right[name], file.feeds[name], "preprocessing"
    )
    twins = (other for other in wrong[1:] if is_same_input(right[other], file.feeds[name]))
    slip = slip_between(right[name], file.feeds[name], raw)
    for other in twins:
        slip = Slip("swapped-inputs", f"{name} is given what {other} should get", "swap the two")
    return slip.named_in(finding) if slip else finding


def _in(model: ModelCall, file: SessionCall) -> Finding | None:
    """`verify` decides, as it knows the model's noise and the file's rounding."""
    with tempfile.TemporaryDirectory(prefix="onnx-parity-") as folder:
        if (path := file.session._model_path) is None:
            (path := Path(folder, "model.onnx")).write_bytes(file.session._model_bytes)
        case = Case(model.module, model.call.args, model.call.kwargs, dynamic_axes={})
        options = {"examples": 0, "checks": ["export", "outputs"], "providers": ["cpu"]}
        report = verified(case, onnx=path, **options)
    for error in (finding for finding in report.findings if finding.severity == "error"):
        return replace(error.reworded(f"they part {IN}: {error.headline}"), subject=IN)
    words = f"they part {IN}: the outputs differ, and that could not be checked: {report}"
    return None if report.ok else Finding("value", IN, words, cause="wrong-value")


def _after(wanted: Any, got: Any) -> Iterator[Finding]:
    if isinstance(got, Exception):
        yield _plainly(f"the ONNX side raises {summarise(got)}")
        return
    ours, theirs = values_of(wanted), values_of(got)
    if ours.keys() != theirs.keys() and len(ours) == len(theirs) == 1:
        theirs = dict(zip(ours, theirs.values(), strict=True))
    for name in dict.fromkeys((*ours, *theirs)):
        one, other = ours.get(name), theirs.get(name)
        if name not in ours or name not in theirs:
            yield _plainly(f"only {'PyTorch' if name in ours else 'the ONNX side'} gives {name}")
        elif isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
            one, other = alike(one, other)
            if error_ratio(one, other) > CLEAR:
                yield _difference(AFTER, name, one, other, "postprocessing")
        elif isinstance(one, np.ndarray) or isinstance(other, np.ndarray) or one != other:
            yield _plainly(f"{name} is {one!r:.80} with PyTorch, and {other!r:.80} with the file")


def _plainly(words: str) -> Finding:
    return Finding("value", AFTER, f"they part {AFTER}: {words}", cause="postprocessing")


def _difference(where: str, what: str, ours: Array, theirs: Array, cause: Cause) -> Finding:
    pictures = pictures_of({"PyTorch": ours, "ONNX": theirs})
    ours, theirs = alike(ours, theirs)
    found = judge_value(with_noise(ours, ours, []), theirs)
    headline = f"they part {where}: {what} {found.headline}"
    finding = Finding(found.code or "value", where, headline, cause=cause)
    diagnosis = Diagnosis(pictures=pictures) if pictures else None
    return replace(finding, diagnosis=diagnosis).with_rows(worst=found.worst)
