"""One call of `torch.onnx.export`, as a case."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from harness.core.errors import UsageError
from harness.model.behaviour import observe
from harness.model.case import Case, Fitting, changed
from harness.model.inputs.call import Call, fingerprint
from harness.model.inputs.samples import sample_calls
from harness.model.loading import Model, load
from harness.reference.training import forgotten_mode


def as_it_is_now(arguments: inspect.BoundArguments) -> Case:
    """With copies of the model and the inputs, since a script goes on to change both."""
    given = arguments.arguments
    default = arguments.signature.parameters.get("dynamo")
    is_dynamo = given.get("dynamo", default is not None and default.default)
    model, args, kwargs = given["model"], given.get("args", ()), given.get("kwargs") or {}
    args = args if isinstance(args, tuple) else (args,)
    if not is_dynamo and args and isinstance(args[-1], dict):
        args, kwargs = args[:-1], {**kwargs, **args[-1]}
    if not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        raise UsageError(f"it exported a {type(model).__name__}, which is no module.")
    copied = load(Case(model, args, kwargs)).copy()
    wants_training = given.get("training") not in (None, torch.onnx.TrainingMode.EVAL)
    case = Case(copied.program or copied.module, copied.call.args, copied.call.kwargs)
    names = {key: tuple(given.get(key) or ()) or None for key in ("input_names", "output_names")}
    axes = {key: given.get(key) or None for key in ("dynamic_axes", "dynamic_shapes")}
    return changed(case, training=wants_training, **names, **axes)


def settled(case: Case, calls: Sequence[Call]) -> Case:
    """Once the script has ended: with what a Case can take of its names and axes, and samples."""
    bare = dict.fromkeys(("dynamic_axes", "dynamic_shapes", "input_names", "output_names"))
    model = load(changed(case, **bare))
    behaviour = observe(model)
    if forgotten := forgotten_mode(model, behaviour):
        model.module.eval()  # an exporter may keep the mode, and its file would equal the model
    axes = {k: v for k, v in (case.dynamic_axes or {}).items() if k in (case.input_names or ())}
    case = changed(
        case,
        input_names=_names(case.input_names, [*model.input_names]),
        output_names=_names(case.output_names, behaviour.outputs),
        dynamic_axes=None if case.dynamic_shapes else axes or None,
        fitting=Fitting(forgotten_mode=forgotten),
    )
    try:
        model = load(case)
    except UsageError as error:  # torch takes one name for axes of several sizes
        note = f"the dynamic axes are the file's, as the script's do not fit ({error})"
        plain = {"dynamic_axes": None, "dynamic_shapes": None}
        model = load(case := changed(case, **plain, fitting=replace(case.fitting, notes=(note,))))
    by_value = {fingerprint([call]): call.arguments for call in calls}
    by_value.pop(fingerprint([model.call]), None)
    return changed(case, samples=tuple(s for s in by_value.values() if _fits(s, model)))


def _names(given: Sequence[str] | None, own: Sequence[str]) -> tuple[str, ...] | None:
    """The model's own names in another order say what a caller will take each port for."""
    given = tuple(given or ())[: len(own)]
    is_mixed_up = {*given} <= {*own} and given != tuple(own[: len(given)])
    return None if is_mixed_up else given or None


def _fits(sample: Mapping[str, Any], model: Model) -> bool:
    with suppress(UsageError):
        is_whole = sample.keys() == model.call.arguments.keys()
        return is_whole and bool(
            sample_calls(changed(model.case, samples=(sample,)), model.call, model.axes)
        )
    return False
