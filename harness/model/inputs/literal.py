"""Generated inputs, written so that a person can type the small ones back in."""

from collections.abc import Sequence

import torch

from harness.model.inputs.call import Call

_MOST_ELEMENTS = 48


def spell(calls: Sequence[Call], example: Call) -> list[str]:
    """A line for each input that differs from the example's."""
    lines, given = [], example.tensors()
    for number, call in enumerate(calls, 1):
        prefix = f"call {number}: " if len(calls) > 1 else ""
        changed = {name: t for name, t in call.tensors().items() if t is not given[name]}
        lines += [f"{prefix}{name} = {_literal(tensor)}" for name, tensor in changed.items()]
        if len(changed) < len(given):
            lines.append(f"{prefix}{'the rest' if changed else 'all'} as given")
    return lines


def _literal(tensor: torch.Tensor) -> str:
    tensor, shape = tensor.detach().cpu(), ", ".join(map(str, tensor.shape)) or "()"
    name = str(tensor.dtype).removeprefix("torch.")
    dtype = "" if name == "float32" else f", dtype={name}"
    if not tensor.any():
        return f"zeros({shape}{dtype})"
    if (tensor == 1).all():
        return f"ones({shape}{dtype})"
    if tensor.numel() <= _MOST_ELEMENTS:
        return f"tensor({_nested(tensor)}{'' if name in ('int64', 'bool') else dtype})"
    values = tensor.abs() if tensor.is_complex() else tensor.double()
    finite = values[values.isfinite()]
    span = f" from {finite.min():.3g} to {finite.max():.3g}" if finite.numel() else ""
    counts = {"zeros": values == 0, "NaN": values.isnan(), "infinite": values.isinf()}
    extras = "".join(f", {int(at.sum()):,} {what}" for what, at in counts.items() if at.any())
    return f"{name}[{shape}]{span}{extras}"


def _nested(tensor: torch.Tensor) -> str:
    if tensor.dim():
        return f"[{', '.join(map(_nested, tensor))}]"
    # numpy prints the fewest digits that give the same float32 back.
    return str(tensor.numpy() if tensor.dtype == torch.float32 else tensor.item())
