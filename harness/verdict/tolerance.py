"""The error that each element is allowed, which is measured and not chosen.

docs/reference/tolerance.md gives the rule and the reasons for its constants.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import ml_dtypes
import numpy as np

from harness.core.arrays import Array, is_float, is_half, same_bits
from harness.core.schema import Key
from harness.core.scores import NO_THRESHOLDS, Thresholds
from harness.verdict.constants import (
    FEW,
    FEWEST,
    IN_FLOAT64,
    KERNEL_ULPS,
    LEAST_SCALE,
    MOST,
    NOISE_FACTOR,
    SLICE_FACTOR,
    SLIGHT,
    ULPS,
)
from harness.verdict.expected import (
    Expected,
    distance_between,
    is_same,
    magnitude,
    scale_of,
)
from harness.verdict.slices import Axes, partitions


@dataclass(frozen=True)
class Fixed:
    """A fixed tolerance: `atol + rtol * |expected|`."""

    rtol: float
    atol: float


@dataclass(frozen=True)
class Similar:
    """For a file in lower `precision` than its model: an output is judged as a whole, by the
    `least` figures and, if it `is_predicted`, by what the file's rounding does to it."""

    precision: str
    least: Thresholds
    is_predicted: bool = False
    least_if_made_up: Thresholds = NO_THRESHOLDS


Tolerance = Fixed | Similar | None  # None is the measured one


@dataclass(frozen=True)
class Tolerances:
    """A value is held to its `fixed` tolerance, or else to `similar`, or else is measured."""

    fixed: Mapping[Key, Fixed] = field(default_factory=dict)
    similar: Similar | None = None

    @property
    def is_elementwise(self) -> bool:
        return self.similar is None

    @property
    def on_made_up_inputs(self) -> "Tolerances":
        """Thresholds are for real data."""
        similar = self.similar and replace(self.similar, least=self.similar.least_if_made_up)
        return replace(self, similar=similar)

    def of(self, key: Key) -> Tolerance:
        return self.fixed.get(key) or self.similar


def relative_tolerance(dtype: np.dtype[Any], calibrated: bool) -> float:
    if dtype == np.float64:
        return IN_FLOAT64
    return ULPS[is_half(dtype), calibrated] * float(ml_dtypes.finfo(dtype).eps)


def kernel_error(value: Array) -> float:
    """Fast kernels aim at a few ulp of 1, however near zero their result is."""
    return KERNEL_ULPS * float(np.finfo(np.float32).eps) * (value.dtype == np.float32)


def relative_of(expected: Expected) -> float:
    dtype = np.dtype(np.float32) if expected.is_widened else expected.value.dtype
    return relative_tolerance(dtype, expected.calibrated or expected.is_widened)


def small_parts(expected: Expected) -> Iterator[tuple[Axes, Array]]:
    """The partitions in which a part is far smaller than the whole, with each part's tolerance."""
    value = expected.value
    if not (expected.by_parts and is_float(value.dtype) and value.size):
        return
    size = np.abs(value if value.dtype.kind == "f" else value.astype(np.float32))
    for axes, count in partitions(value.shape):
        factor = SLICE_FACTOR * (FEW if is_half(value.dtype) else 1)
        factor *= 1 if count >= FEWEST else NOISE_FACTOR
        largest = np.fmax.reduce(size, axes, keepdims=True).astype(np.float64)
        if not ((largest > 0) & (largest < np.fmax.reduce(largest, None) / factor)).any():
            continue  # the scale is no greater than that, and far slower to find
        scale = scale_of(expected)
        if (is_small := (largest > 0) & (largest < scale / factor)).any():
            # Where the whole result is unusually small, its parts get as much more as it does.
            unit = relative_of(expected) * max(1, expected.usual_scale * LEAST_SCALE / scale)
            yield axes, np.where(is_small, largest, np.inf) * (factor * unit)


def allowed_error(expected: Expected, tolerance: Tolerance = None) -> Array:
    """The error allowed at each element of a float array."""
    if isinstance(tolerance, Similar):
        return np.full(expected.value.shape, np.inf)
    return allowed_errors(expected, tolerance)[1]


def allowed_with_ignored(expected: Expected, tolerance: Tolerance) -> Array:
    """For a script that knows nothing else. An ignored position must only stay finite."""
    allowed = allowed_error(expected, tolerance)
    if expected.ignored is None:
        return allowed
    is_finite = is_float(expected.value.dtype) and np.isfinite(expected.value)
    return np.where(expected.ignored, np.where(is_finite, 1e300, np.inf), allowed)


def is_plainly_right(expected: Expected, actual: Array) -> bool:
    """A quick test, stricter than the measured tolerance at each element. False decides nothing."""
    value = expected.value
    if value.dtype not in (np.float32, np.float64) or not value.ndim:
        return same_bits(value, actual)
    if (actual.shape, actual.dtype) != (value.shape, value.dtype):
        return False
    relative = 0.99 * relative_tolerance(value.dtype, calibrated=True)  # this arithmetic rounds too
    with np.errstate(all="ignore"):
        bound = np.abs(value) * relative
        bound += relative * (expected.usual_scale * LEAST_SCALE or scale_of(expected))
        for _, of_part in small_parts(expected):
            bound = np.minimum(bound, 0.99 * of_part)
        right = (np.abs(value - actual) < bound) | (value == actual)
    return bool((right | expected.left_out(actual)).all())


def allowed_errors(expected: Expected, fixed: Fixed | None) -> tuple[Array, Array]:
    """Without the disagreement among PyTorch's runs, and with it."""
    value = expected.value
    if not is_float(value.dtype):
        plain = np.zeros(value.shape)
        allowed = np.where(expected.noise, np.inf, 0.0) if fixed is None else plain
    elif fixed is not None:
        plain = allowed = np.asarray(fixed.atol + fixed.rtol * magnitude(value))
    else:
        scale, floor = expected.percentiles
        relative = relative_of(expected)
        # Kernels approximate to a few ulp of a usual result, even where the result is near zero.
        scale = max(scale, expected.usual_scale * LEAST_SCALE)
        plain = allowed = np.asarray(relative * magnitude(value) + relative * scale)
        if expected.noise.any():
            with np.errstate(over="ignore"):
                allowed = np.asarray(plain + NOISE_FACTOR * np.maximum(expected.noise, floor))
        for axes, of_part in small_parts(expected):
            noise = expected.noise if expected.slack is None else expected.noise + expected.slack
            with np.errstate(over="ignore"):
                of_part = of_part + NOISE_FACTOR * noise.max(axes, keepdims=True)
            allowed = np.minimum(allowed, of_part)
        if expected.slack is not None:
            allowed = np.maximum(
                allowed, np.minimum(NOISE_FACTOR * expected.slack, kernel_error(value))
            )
    if expected.spread is not None:
        with np.errstate(over="ignore"):
            allowed = np.asarray(np.maximum(allowed, SLIGHT * expected.spread))
    return plain, allowed


def why_weak(expected: Expected, fixed: Fixed | None) -> str | None:
    value = expected.value
    if expected.ignored is not None and expected.ignored.all():
        return "every position is ignored"
    if is_float(value.dtype) and not np.isfinite(value.astype(np.float64)).any():
        return "it has no finite element"
    is_vacuous = fixed is None and expected.noise.any() and _is_vacuous(expected)
    return "rounding alone changes it in PyTorch too" if is_vacuous else None


def error_ratios(expected: Expected, actual: Array, allowed: Array) -> Array:
    """Error over tolerance; infinite where a NaN or an infinity is on one side only."""
    settled = is_same(expected.value, actual) | np.isinf(allowed) | expected.left_out(actual)
    if not is_float(expected.value.dtype):
        return np.where(settled, 0.0, np.inf)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        share = distance_between(expected.value, actual) / allowed
    return np.where(settled, 0.0, np.where(np.isnan(share), np.inf, share))


def _is_vacuous(expected: Expected) -> bool:
    """PyTorch is so far from itself that a result of zero would pass at most elements."""
    if not is_float(expected.value.dtype):
        return bool(expected.noise.mean() > MOST)
    size = np.abs(expected.value.astype(np.float64))
    real = np.isfinite(size) & (size > 0)
    return bool(real.any() and np.mean(NOISE_FACTOR * expected.noise[real] > size[real]) > MOST)
