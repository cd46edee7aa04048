"""Fitting a case's inputs to its model. Each change comes with a note for the user."""

import copy
import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from torch import nn

from harness.core.errors import UsageError
from harness.model.case import Case
from harness.model.copying import Copier
from harness.model.inputs.call import Call
from harness.model.tensors import why_not_an_array

_TYPO = 0.85  # `attention_mask` and `decoder_attention_mask` are less alike than this


def without_spare_keys(
    case: Case, call: Call, accepted: Sequence[str], required: Sequence[str]
) -> tuple[Case, Call, tuple[str, ...]]:
    """A tokenizer or a data loader gives keys that `forward` does not take."""
    spare = [key for key in call.kwargs if key not in accepted]
    if not spare:
        return case, call, ()
    unfilled = [name for name in accepted if name not in call.arguments]
    for key in spare:
        meant = difflib.get_close_matches(key, unfilled, n=1, cutoff=_TYPO)
        if meant := meant or [name for name in unfilled if name in required]:
            raise UsageError(f"the model takes no {key!r}. Did you mean {meant[0]!r}?")
    fitted = replace(call, kwargs={k: v for k, v in call.kwargs.items() if k not in spare})

    # Whatever describes the inputs may or may not cover the spare ones.
    case, tensors, names = copy.copy(case), call.tensors(), case.input_names or ()
    gone = tensors.keys() - fitted.tensors().keys()
    dropped = {*spare, *gone}
    if len(names) > len(fitted.tensors()) and dropped.isdisjoint(names):
        dropped |= {name for source, name in zip(tensors, names, strict=False) if source in gone}
    case.kwargs = fitted.kwargs
    case.input_names = tuple(name for name in names if name not in dropped) or None
    if case.dynamic_axes is not None:
        dropped -= {*(case.output_names or ())}
        case.dynamic_axes = {k: v for k, v in case.dynamic_axes.items() if k not in dropped}
    shapes = case.dynamic_shapes
    if isinstance(shapes, Mapping):
        case.dynamic_shapes = {k: v for k, v in shapes.items() if k not in spare}
    elif isinstance(shapes, tuple | list) and len(shapes) == len(call.arguments):
        raise UsageError(
            f"the model takes no {spare[0]!r}, so dynamic_shapes cannot go by position. "
            "Give it as a dict by input name."
        )
    return case, fitted, (f"left out inputs that the model does not take: {', '.join(spare)}",)


def on_the_models_device(call: Call, module: nn.Module) -> tuple[Call, tuple[str, ...]]:
    """If some inputs are there already, the others are elsewhere on purpose, as lengths are."""
    homes = {tensor.device for tensor in [*module.parameters()] or module.buffers()}
    places = {tensor.device for tensor in call.tensors().values()}
    if len(homes) != 1 or not places or homes & places or any(p.type == "meta" for p in places):
        return call, ()
    (home,) = homes
    moved = Copier(lambda storage: storage.to(home)).call(call)
    return moved, (f"moved the inputs to {home}, where the model is",)


def check_inputs(call: Call) -> None:
    for name, tensor in call.tensors().items():
        if why := why_not_an_array(tensor):
            raise UsageError(f"the input {name} is {why}, which a graph cannot take.")
