"""Writes to state that the exporters cannot see, restated so that a lifted export returns them.

These are writes through `.data`, and the running statistics of a norm in training mode.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_FUNCTIONAL = (
    "input",
    "running_mean",
    "running_var",
    "weight",
    "bias",
    "training",
    "momentum",
    "eps",
)
_NATIVE = ("input", "weight", "bias", "running_mean", "running_var", "training", "momentum", "eps")
# Each norm with the order of its arguments, and whether it takes statistics per sample.
_NORMS: dict[Any, tuple[tuple[str, ...], bool]] = {
    functional.batch_norm: (_FUNCTIONAL, False),
    torch.batch_norm: (_NATIVE, False),
    torch.ops.aten.batch_norm.default: (_NATIVE, False),
    functional.instance_norm: (_FUNCTIONAL, True),
    torch.instance_norm: (_NATIVE, True),
    torch.ops.aten.instance_norm.default: (_NATIVE, True),
}
_DATA: Any = torch.Tensor.data


class VisibleWrites(TorchFunctionMode):
    """Says in `notes` what it restated."""

    def __init__(self, notes: list[str]) -> None:
        super().__init__()
        self._notes = notes

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (_DATA.__get__, _DATA.__set__):
            self._notes.append("`.data` was traced as the tensor itself, to keep writes to it")
            return args[0] if len(args) == 1 else args[0].copy_(args[1])
        order, per_sample = _NORMS.get(func, ((), False))
        given = dict(zip(order, args, strict=False)) | kwargs
        training = given.get("use_input_stats", given.get("training"))
        if not order or not training or given["running_mean"] is None:
            return func(*args, **kwargs)
        self._notes.append("a norm in training mode was written out, to return its statistics")
        return _norm(per_sample, **{name: given[name] for name in _NATIVE if name != "training"})


def _norm(
    per_sample: bool,
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
) -> Tensor:
    x = input.to(torch.promote_types(input.dtype, torch.float32))
    axes = [*range(2, x.dim())] if per_sample else [0, *range(2, x.dim())]
    mean = x.mean(axes, keepdim=True)
    variance = ((x - mean) * (x - mean)).mean(axes, keepdim=True)
    count = torch.ones_like(x).sum(axes, keepdim=True)  # a tensor, so that no trace can fix it
    for running, value in ((running_mean, mean), (running_var, variance * count / (count - 1))):
        running.add_(momentum * (value.mean(0).flatten() - running).to(running.dtype))

    y = (x - mean) * torch.rsqrt(variance + eps)
    per_channel = [1, -1] + [1] * (x.dim() - 2)
    if weight is not None:
        y = y * weight.reshape(per_channel)
    if bias is not None:
        y = y + bias.reshape(per_channel)
    return y.to(input.dtype)
