"""Batch norm in training mode as plain arithmetic, for lifted exports.

Neither exporter can return the running statistics that its own BatchNormalization node
updates, and a lifted export has to.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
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
_ARGUMENTS: dict[Any, tuple[str, ...]] = {
    torch.nn.functional.batch_norm: _FUNCTIONAL,
    torch.batch_norm: _NATIVE,
    torch.ops.aten.batch_norm.default: _NATIVE,
}


class SpelledOutBatchNorm(TorchFunctionMode):
    def __init__(self, on_use: Callable[[], None]) -> None:
        super().__init__()
        self._on_use = on_use

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = dict(zip(_ARGUMENTS.get(func, ()), args, strict=False)) | (kwargs or {})
        if func not in _ARGUMENTS or not given.get("training") or given["running_mean"] is None:
            return func(*args, **(kwargs or {}))
        self._on_use()
        return _batch_norm(**{name: given[name] for name in _NATIVE})


def _batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    x = input.to(torch.promote_types(input.dtype, torch.float32))
    axes = [axis for axis in range(x.dim()) if axis != 1]
    per_channel = [1, -1] + [1] * (x.dim() - 2)
    mean = x.mean(axes)
    centred = x - mean.reshape(per_channel)
    variance = (centred * centred).mean(axes)
    count = torch.ones_like(x).sum(axes)  # a tensor, so that no trace can fix the batch size
    running_mean.add_(momentum * (mean - running_mean).to(running_mean.dtype))
    unbiased = variance * count / (count - 1)
    running_var.add_(momentum * (unbiased - running_var).to(running_var.dtype))

    y = centred * torch.rsqrt(variance + eps).reshape(per_channel)
    if weight is not None:
        y = y * weight.reshape(per_channel)
    if bias is not None:
        y = y + bias.reshape(per_channel)
    return y.to(input.dtype)
