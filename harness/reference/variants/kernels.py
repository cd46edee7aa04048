"""Runs of the eager model with the errors that other kernels may well have."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from harness.model import compat
from harness.reference.variants.rounding import is_elementwise, random_signs, with_exact_results
from harness.verdict.constants import KERNEL_ULPS

_SUMS = {
    *("mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot", "convolution"),
    *("sum", "mean", "cumsum", "avg_pool2d", "_adaptive_avg_pool2d"),
}
# Kernels for these are accurate to a few ulp of 1, however near zero the result is.
_APPROXIMATED = {
    *("sigmoid", "tanh", "erf", "erfc", "gelu", "silu", "mish", "softplus", "elu", "celu"),
    *(
        "log_sigmoid_forward",
        "sin",
        "cos",
        "tan",
        "log",
        "log1p",
        "expm1",
        "sinh",
        "asinh",
        "atanh",
    ),
    *("hardsigmoid", "hardswish", "_softmax", "_log_softmax"),
}


class Roughener(compat.OperatorHook):
    """Adds an error of random sign to each result that had to be rounded."""

    def __init__(self, seed: int, exact_scalars: bool) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)
        self._exact_scalars = exact_scalars

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = compat.short_name(operator)
        result, rounded = with_exact_results(operator, args, kwargs, self._exact_scalars)
        for narrow, exact in rounded:
            if (narrow != exact).any():
                error = self._error(name, operator, args, kwargs, narrow).nan_to_num(0, 0)
                narrow.add_(error * random_signs(narrow, self._generator))
        return result

    def _error(self, name: str, operator: Any, args: Any, kwargs: Any, result: Tensor) -> Tensor:
        size, unit = result.abs(), KERNEL_ULPS * torch.finfo(result.dtype).eps
        if name in _APPROXIMATED:
            reach = args[0].abs().clamp(1, 16) if args[0].shape == result.shape else 1
            return unit * (size + reach)
        if name in _SUMS and not compat.written_arguments(operator, args, kwargs):
            squares = [a.double() ** 2 if _is_real(a) else a for a in args]
            with suppress(Exception):  # the terms may cancel, and their errors do not
                return (unit * operator(*squares, **kwargs).abs().sqrt()).to(size.dtype)
        if is_elementwise(operator):
            return unit * size
        return unit * (size + size.nan_to_num(0, 0).double().square().mean().sqrt().to(size.dtype))


class Stepper(compat.OperatorHook):
    """Moves each element of each quantized result by one step, as a tie in rounding may."""

    def __init__(self, seed: int, direction: int) -> None:
        super().__init__()
        self._generator, self._direction = torch.Generator().manual_seed(seed), direction

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        if not compat.rounds_to_steps(operator, result):
            return result
        signs = self._direction * random_signs(result, self._generator)
        scale, zero = result.q_scale(), result.q_zero_point()
        return torch.quantize_per_tensor(
            result.dequantize() + scale * signs, scale, zero, result.dtype
        )


def _is_real(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()
