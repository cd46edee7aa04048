"""Elementwise operators whose translations are absent, or lose digits or signs."""

import math
from typing import Any

import torch
from torch import Tensor, where

from harness.exporters.replacements.common import entries, in_float64, promoted

ENTRIES, replaces = entries()
_SERIES_BELOW = 1e-4
_EUCLID_STEPS = {1: 13, 2: 24, 4: 47, 8: 93}  # by bytes; Fibonacci numbers take the most


@replaces("signbit")
def signbit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0) if x.is_floating_point() else x.long() < 0


@replaces("copysign")
def copysign(x: Any, sign: Any) -> Tensor:
    x, sign = promoted(x, sign, to_float=True)
    return x.abs() * where(signbit(sign), -1, 1).to(x.dtype)


@replaces("atan2")
def atan2(y: Tensor, x: Tensor) -> Tensor:
    y, x = promoted(y, x, to_float=True)
    ratio = where(y == 0, x.abs() * 0, y.abs() / x.abs())
    ratio = where(y.isinf() & x.isinf(), 1, where((y == 0) & x.isinf(), 0, ratio))
    return copysign(where(signbit(x), math.pi - ratio.atan(), ratio.atan()), y)


@replaces("remainder")
def remainder(x: Any, y: Any) -> Tensor:
    x, y = promoted(x, y)
    if not x.is_floating_point():
        return NotImplemented
    rest = torch.fmod(x, y)
    return where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


@replaces("floor_divide")
def floor_divide(x: Any, y: Any) -> Tensor:
    """The rounded quotient may be a whole number where the true one is just below it."""
    x, y = promoted(x, y)
    if not x.is_floating_point():
        return NotImplemented
    rest = torch.fmod(x, y)
    quotient = (x - rest) / y - ((rest != 0) & ((rest < 0) != (y < 0))).to(x.dtype)
    whole = quotient.floor()
    return where(y == 0, x / y, whole + (quotient - whole > 0.5).to(x.dtype))


@replaces("div.Tensor_mode", "div.Scalar_mode")
def divide(x: Any, y: Any, *, rounding_mode: str | None) -> Tensor:
    return floor_divide(x, y) if rounding_mode == "floor" else NotImplemented


@replaces("fmax")
def fmax(x: Tensor, y: Tensor) -> Tensor:
    x, y = promoted(x, y)
    return where((x > y) | (y != y), x, y)


@replaces("fmin")
def fmin(x: Tensor, y: Tensor) -> Tensor:
    x, y = promoted(x, y)
    return where((x < y) | (y != y), x, y)


@replaces("hypot")
@in_float64
def hypot(x: Tensor, y: Tensor) -> Tensor:
    return where(x.isinf() | y.isinf(), math.inf, (x * x + y * y).sqrt())


@replaces("log1p")
@in_float64
def log1p(x: Tensor) -> Tensor:
    return where(x.abs() < _SERIES_BELOW, x * (1 - x * (0.5 - x / 3)), (1 + x).log())


@replaces("expm1")
@in_float64
def expm1(x: Tensor) -> Tensor:
    return where(x.abs() < _SERIES_BELOW, x * (1 + x * (0.5 + x / 6)), x.exp() - 1)


@replaces("sigmoid")
@in_float64
def sigmoid(x: Tensor) -> Tensor:
    """onnxruntime's kernel has few digits in the lower tail."""
    return 1 / (1 + (-x).exp())


@replaces("logaddexp")
@in_float64
def logaddexp(x: Tensor, y: Tensor) -> Tensor:
    gap = where(x == y, 0, (x - y).abs())
    return where(x > y, x, y) + log1p((-gap).exp())


@replaces("logaddexp2")
@in_float64
def logaddexp2(x: Tensor, y: Tensor) -> Tensor:
    return logaddexp(x * math.log(2), y * math.log(2)) / math.log(2)


@replaces("log_sigmoid")
@in_float64
def log_sigmoid(x: Tensor) -> Tensor:
    return where(x < 0, x, 0) - log1p((-x.abs()).exp())


@replaces("softplus")
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return where(x * beta > threshold, x, -log_sigmoid(-x * beta) / beta)


@replaces("gcd")
def gcd(x: Tensor, y: Tensor) -> Tensor:
    x, y = promoted(x, y)
    a, b = x.long().abs(), y.long().abs()
    for _ in range(_EUCLID_STEPS[x.element_size()]):
        is_done = b == 0
        a, b = where(is_done, a, b), a % where(is_done, 1, b)
    return a.to(x.dtype)


def _binary_exponent(size: Tensor) -> Tensor:
    """Of a positive float64 that came from a narrower float: 2 to it is in (size / 2, size]."""
    return (size.log() / math.log(2) + 1e-10).floor()


@replaces("frexp")
def frexp(x: Tensor) -> Any:
    if x.dtype == torch.float64:
        return NotImplemented
    is_plain = x.isfinite() & (x != 0)
    exponent = where(is_plain, _binary_exponent(x.double().abs()) + 1, 0)
    return (x.double() / 2**exponent).to(x.dtype), exponent.int()


@replaces("view.dtype")
def view_as_dtype(x: Tensor, dtype: torch.dtype) -> Tensor:
    """By arithmetic, since ONNX has no bit cast before opset 26. A NaN loses its payload."""
    if (x.dtype, dtype) == (torch.float32, torch.int32):
        size = x.double().abs()
        exponent = _binary_exponent(size).clamp(-126, 128)
        bits = (exponent + 126 + where(x.isinf(), 1, size / 2**exponent)) * 2**23
        return (where(x.isnan(), 0x7FC00000, bits) - signbit(x).double() * 2**31).int()
    if (x.dtype, dtype) == (torch.int32, torch.float32):
        scaled = (x.double() + (x < 0).double() * 2**31) / 2**23
        field = scaled.floor()
        size = (scaled - field + (field > 0).double()) * 2 ** (field.clamp(min=1) - 127)
        return (where(scaled > 255, math.nan, size) * where(x < 0, -1, 1).double()).float()
    return NotImplemented


@replaces("nextafter")
def nextafter(x: Tensor, towards: Tensor) -> Tensor:
    x, towards = promoted(x, towards)
    if x.dtype != torch.float32:
        return NotImplemented
    bits = view_as_dtype(x, torch.int32)
    moved = view_as_dtype(where((towards > x) == (x > 0), bits + 1, bits - 1), torch.float32)
    moved = where(x == 0, copysign(torch.full_like(x, 2.0**-149), towards), moved)
    return where(x.isnan() | towards.isnan(), math.nan, where(x == towards, towards, moved))
