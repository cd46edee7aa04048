"""Modules that create their weights on the first call."""

from typing import Any

import torch
from torch import nn

from harness.core.errors import UsageError, summarise
from harness.core.supervision import DiedError, supervised
from harness.core.wording import listed
from harness.model import compat
from harness.model.closures import whole_copy
from harness.model.copying import Copier
from harness.model.inputs.call import Call
from harness.model.slots import slots


def lazy_names(module: nn.Module) -> list[str]:
    return [slot.name for slot in slots(module) if nn.parameter.is_lazy(slot.value)]


def materialised(module: nn.Module, call: Call) -> nn.Module:
    """A copy with all its weights, and with the state that the original has."""
    # deepcopy has no rule for an empty buffer.
    lazy: list[Any] = [b for b in module.buffers() if nn.parameter.is_lazy(b)]
    memo = {id(b): type(b)(b.requires_grad, b.device, b.dtype) for b in lazy}
    copier = Copier()
    made, inputs = whole_copy(module, memo, copier.leaf), copier.call(call)
    first: dict[torch.Tensor, torch.Tensor] = {}

    def note_state(part: nn.Module, *_: object) -> None:
        """After a lazy module's own hook, and before it computes."""
        ready = (b for b in part.buffers(recurse=False) if not nn.parameter.is_lazy(b))
        first.update({buffer: buffer.clone() for buffer in ready if buffer not in first})

    hooks = [part.register_forward_pre_hook(note_state) for part in made.modules()]
    try:
        with supervised("PyTorch", "eager", "lazy modules"), compat.plain_eager():
            made(*inputs.args, **inputs.kwargs)
            for buffer, value in first.items():
                buffer.copy_(value)
    except DiedError:
        raise
    except Exception as error:
        raise UsageError(
            f"the eager model refuses its inputs ({call.describe() or 'none'}): {summarise(error)}"
        ) from error
    for hook in hooks:
        hook.remove()
    if left := lazy_names(made):
        raise UsageError(f"{listed(left)} is lazy, and a call on the example does not create it.")
    return made
