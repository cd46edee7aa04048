"""The real numbers that a tensor of few bits stands for, and how far rounding has moved them."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from harness.core.arrays import Array
from harness.verdict.weights import Rounded

# The sixteen values of bitsandbytes' two formats, by MatMulBnb4's `quant_type`.
_FP4 = np.array([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4], np.float32)
_NF4 = (
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
_CODES = np.concatenate([_FP4, -_FP4]), np.array(_NF4, np.float32)


class Grid(NamedTuple):
    """The `scale` and `zero` point broadcast against a tensor of this `dtype`."""

    scale: Array
    zero: Array
    dtype: np.dtype[Any]

    @property
    def digits(self) -> int:
        """Of a float format, and else 0."""
        return ml_dtypes.finfo(self.dtype).nmant + 1 if "float" in self.dtype.name else 0

    @property
    def range(self) -> tuple[Array, Array]:
        limits: Any = (ml_dtypes.finfo if self.digits else ml_dtypes.iinfo)(self.dtype)
        ends = [(float(end) - self.zero) * self.scale for end in (limits.min, limits.max)]
        return np.minimum(*ends), np.maximum(*ends)

    def decoded(self, stored: Array) -> Rounded:
        steps, half_a_step = stored.astype(np.float32), np.abs(self.scale) / 2
        ends = (steps == steps.max()).view(np.int8) - (steps == steps.min()).view(np.int8)
        if self.digits:
            tiny = float(ml_dtypes.finfo(self.dtype).smallest_subnormal)
            half_a_step = half_a_step * np.maximum(np.abs(steps) * 2.0 ** (1 - self.digits), tiny)
        values = np.asarray((steps - self.zero) * self.scale, np.float32)
        # For want of a range, quantizers give zeros the step 1. That is no measure of them.
        half_a_step = np.where(
            (self.scale == 1) & (np.abs(values).max(initial=0) < 1), 0, half_a_step
        )
        if (self.scale.astype(np.float16) == self.scale).all():  # the scales are rounded too
            half_a_step = half_a_step + np.abs(values) * np.finfo(np.float16).eps
        ends = ends * np.sign(self.scale).astype(np.int8)
        return Rounded(values, np.broadcast_to(half_a_step, values.shape), ends)


def along(array: Array, axis: int, shape: tuple[Any, ...], block: int = 0) -> Array:
    """A scale or a zero point for each index or each `block` of an axis, made to broadcast."""
    if block and array.size > 1:
        return array.repeat(block, axis).take(range(shape[axis]), axis)
    if array.size == 1:
        return array.reshape(())
    return array.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))


def unpacked(packed: Array, bits: int) -> Array:
    """Along the last axis. The first element of a byte has its low bits."""
    parts = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)
    return (parts & (2**bits - 1)).reshape(*packed.shape[:-1], -1)


def from_code_book(packed: Array, peaks: Array, kind: int, block: int, size: int) -> Rounded:
    """Flat. Here the first element of a byte has its high bits."""
    codes = _CODES[kind]
    gaps = np.diff(order := np.unique(codes), prepend=-1, append=1)
    widest = np.maximum(gaps[:-1], gaps[1:])[np.searchsorted(order, codes)] / 2
    picks = np.stack([packed >> 4, packed & 15], -1).reshape(-1)[:size]
    scale = peaks.reshape(-1).repeat(block)[:size]
    return Rounded(codes[picks] * scale, widest[picks] * np.abs(scale), np.zeros(size, np.int8))


def rearranged(rounded: Rounded, change: Any) -> Rounded:
    values, error, ends = map(change, rounded[:3])
    return rounded._replace(values=values, error=error, ends=ends)
