"""Which inputs are masks, and how they are padded."""

import numpy as np
import torch

from harness.core.arrays import Array
from harness.core.rules import LEFT, UNPADDED
from harness.model.inputs.call import Call
from harness.model.slots import is_dense
from harness.verdict.constants import MASK_MAGNITUDE

States = tuple[float, float]  # the value that lets a position through, and the one that hides it

_HIDING = -MASK_MAGNITUDE  # an additive mask hides a position with this or less


def mask_states(name: str, example: torch.Tensor, values: Array) -> States | None:
    is_named, is_float = "mask" in name.lower(), example.is_floating_point()
    if example.is_complex() or not values.size:
        return (1, 0) if example.dtype == torch.bool else None
    if is_float and (values <= _HIDING).any() and ((values == 0) | (values <= _HIDING)).all():
        return 0, float(values.min())
    if not np.isin(values, (0, 1)).all():
        return None
    if is_float and is_named and not values.any():
        return 0, float(torch.finfo(example.dtype).min)
    # Plain ones or zeros are as likely to be a lazy example, an empty cache or a first position.
    is_mixed = values.min() < values.max() and values.size > 2
    if not (example.dtype == torch.bool or is_named or is_mixed):
        return None
    return (1, 0) if values.mean() >= 0.5 or (is_named and example.dtype != torch.bool) else (0, 1)


def padding_masks(call: Call) -> dict[str, States]:
    """Masks with one row for each sequence. Token types look the same, so a name decides first."""
    found = {
        name: states
        for name, tensor in call.tensors().items()
        if is_dense(tensor) and tensor.dim() > 1 and not tensor.is_complex()
        if tensor.numel() == tensor.shape[0] * tensor.shape[-1]
        if (states := mask_states(name, tensor, tensor.detach().double().cpu().numpy().ravel()))
    }
    named = {n: s for n, s in found.items() if "mask" in n.lower() or "pad" in n.lower()}
    return named or found


def padded(mask: torch.Tensor, states: States, side: str) -> torch.Tensor:
    """With as many positions on in each row, or with all of them."""
    on, off = states
    counts, places = (mask == on).sum(-1, True), torch.arange(mask.shape[-1], device=mask.device)
    is_on = (places.flip(0) if side == LEFT else places) < counts
    return torch.full_like(mask, off).masked_fill(is_on | (side == UNPADDED), on)
