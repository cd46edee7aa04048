"""Running PyTorch with less rounding, and with other rounding."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from harness.model import compat
from harness.model.tensors import quick_copy
from harness.reference.variants import sums
from harness.reference.variants.unspecified import Chooser
from harness.verdict.constants import KERNEL_ULPS, MOST_CHIRP_ULPS, NUDGE_ULPS

Convert = Callable[[torch.Tensor, torch.dtype], torch.Tensor]

_MOST_SIGNS = 1_000_003  # a prime, after which they repeat: drawing is slower than most operators
WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}


def widen(value: Any, exact_scalars: bool = True, convert: Convert = torch.Tensor.to) -> Any:
    """A float32 kernel rounds a Python float first. Unless `exact_scalars` is set, so does this,
    or the wider run would compute another function."""
    if isinstance(value, torch.dtype):
        return WIDER.get(value, value)
    if isinstance(value, torch.Tensor) and value.dtype in WIDER:
        return convert(value, WIDER[value.dtype])
    if type(value) is float and not exact_scalars:
        with np.errstate(over="ignore"):
            return float(np.float32(value))
    if type(value) in (list, tuple):
        return type(value)(widen(item, exact_scalars, convert) for item in value)
    return value


def random_signs(like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    count = like.numel()
    signs = torch.randint(2, (min(count, _MOST_SIGNS),), generator=generator) * 2 - 1
    signs = signs.to(torch.int8).repeat(count // _MOST_SIGNS + 1)
    return signs[:count].view(like.shape).to(like.device)


def nudge(tensor: torch.Tensor, signs: torch.Tensor) -> torch.Tensor:
    step = NUDGE_ULPS * torch.finfo(tensor.dtype).eps
    if tensor.dtype == torch.float32:  # the factor is exact, so this too rounds only once
        return signs.to(tensor.dtype).mul_(step).add_(1).mul_(tensor.detach())
    exact = tensor.detach().to(torch.complex128 if tensor.is_complex() else torch.float64)
    return (exact * (1 + step * signs.double())).to(tensor.dtype)


def run_wider(operator: Any, args: Any, kwargs: dict[str, Any], exact_scalars: bool) -> Any:
    if operator is torch.ops.aten.view.dtype:
        raise TypeError("a bit cast means something else in a wider dtype")
    # A scale factor becomes a size in float64 whatever the tensor's dtype, so only the numbers
    # of elementwise operators are rounded.
    exact = exact_scalars or not is_elementwise(operator)
    keywords = {name: widen(value, exact) for name, value in kwargs.items()}
    convert = torch.Tensor.to if compat.written_arguments(operator, args, kwargs) else quick_copy
    return operator(*widen(args, exact, convert), **keywords)


def is_elementwise(operator: Any) -> bool:
    return torch.Tag.pointwise in getattr(operator, "tags", ())


class Widener(compat.OperatorHook):
    """`.double()` is not enough: models cast to float32 inside, and make new float32 tensors.

    Unless it `has_rounded` a Python float, `exact_scalars` made no difference.
    """

    def __init__(self, exact_scalars: bool) -> None:
        super().__init__()
        self._exact_scalars, self.has_rounded = exact_scalars, False

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not self._exact_scalars and is_elementwise(operator):
            numbers = [value for value in (*args, *kwargs.values()) if type(value) is float]
            self.has_rounded |= widen(numbers, exact_scalars=False) != numbers
        return widen(run_wider(operator, args, kwargs, self._exact_scalars))


class Perturber(compat.OperatorHook):
    """Moves each result that had to be rounded, and settles open choices another way.

    A result that is exact stays as it is, so a fault at an exact value is never excused.
    """

    def __init__(self, seed: int, direction: int, number: int, exact_scalars: bool) -> None:
        super().__init__()
        self._generator, self._direction = torch.Generator().manual_seed(seed), direction
        self._chooser = Chooser(seed, direction, at_random=number > 0)
        self._exact_scalars, self.has_chosen = exact_scalars, False

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if (chosen := self._chooser.choose(operator, args, kwargs)) is not None:
            writes = compat.written_arguments(operator, args, kwargs)
            self.has_chosen |= bool(writes) or not _as_tuple(chosen)[-1].equal(
                _as_tuple(operator(*args, **kwargs))[-1]
            )
            return chosen
        result, rounded = with_exact_results(operator, args, kwargs, self._exact_scalars)
        for narrow, exact in rounded:
            signs = self._direction * random_signs(narrow, self._generator)
            if "._fft_" in str(operator) and narrow.numel():
                ulps = _fft_ulps(args[0], narrow, args[1])
                step = ulps * torch.finfo(narrow.dtype).eps * narrow.abs().max()
                narrow.add_(step * signs * (1 + 1j if narrow.is_complex() else 1))
            elif (was_rounded := (narrow != exact) & exact.isfinite()).any():
                narrow.copy_(nudge(narrow, signs * was_rounded))
        name = compat.short_name(operator)
        if (kind := sums.NORMS.get(name)) and rounded and result[0].numel() and result[1].numel():
            signs = self._direction * random_signs(result[1], self._generator)
            result[0].add_(sums.drift_of_norm(kind, args, result, signs))
        elif rounded and (drift := sums.drift_of_reduction(name, args, result)) is not None:
            result.add_(drift * self._direction * random_signs(result, self._generator))
        return result


def _fft_ulps(signal: torch.Tensor, result: torch.Tensor, axes: list[int]) -> int:
    """A fast transform is accurate to a share of its peak, not of each element. Where a length is
    no power of two, Bluestein's method takes the sine of angles that grow with it."""
    lengths = (max(signal.size(axis), result.size(axis)) for axis in axes)
    return 2 * KERNEL_ULPS + min(sum(n for n in lengths if n.bit_count() > 1), MOST_CHIRP_ULPS)


def with_exact_results(
    operator: Any, args: Any, kwargs: dict[str, Any], exact_scalars: bool
) -> tuple[Any, list[tuple[torch.Tensor, torch.Tensor]]]:
    """An operator's result, and each of its float tensors beside the same in a wider dtype."""
    targets, exact = compat.written_arguments(operator, args, kwargs), None
    is_repeatable = all(getattr(target, "dtype", None) in WIDER for target in targets)
    if is_repeatable and not getattr(operator, "is_view", True):
        with suppress(Exception):
            exact = run_wider(operator, args, kwargs, exact_scalars)
    result = operator(*args, **kwargs)
    return result, [
        (narrow, wide)
        for narrow, wide in zip(_as_tuple(result), _as_tuple(exact), strict=False)
        if getattr(narrow, "dtype", None) in WIDER and torch.is_tensor(wide)
        if wide.shape == narrow.shape and wide.dtype != narrow.dtype
    ]


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)
