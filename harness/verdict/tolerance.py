"""The error that each element is allowed, which is measured and not chosen.

docs/reference/tolerance.md gives the rule and the reasons for its constants.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from harness.core.arrays import Array, is_float, is_half, same_bits
from harness.verdict.slices import ENOUGH_ELEMENTS, Axes, partitions

NOISE_FACTOR = 16
SPREAD_FACTOR = 2
PERCENTILE = 75
MASK_MAGNITUDE = 9e3  # -10000 is the mildest mask value in common use
_MASK_GAP = 100
# What a part is allowed, in units of `relative` times its largest element.
_PART_FACTOR, _HALF_PART_FACTOR, _FEW_ELEMENTS_FACTOR = 32, 8, 16
LEAST_SCALE = 1 / 8  # of the scale on the given inputs


@dataclass(frozen=True)
class Tolerance:
    """A fixed tolerance: `atol + rtol * |expected|`."""

    rtol: float
    atol: float


@dataclass(frozen=True)
class Expected:
    """An eager result, and how far PyTorch's other runs were from it at each element.

    Attributes:
        calibrated: One of those runs was in a wider dtype.
        is_number: It is a Python number, which has no dtype that the file must match.
        spread: The same distance for the perturbed runs.
        is_ragged: Some run had another shape.
        usual_scale: This output's scale on the given inputs.
        by_parts: Each part is also held to its own size.
        slack: The usual distance of the rough runs, which excuses such a part and nothing else.
        is_widened: It may be float64 only by a `dtype=` argument, with the digits of float32.
        is_row_set: Its rows were selected and ranked by value, and are matched as a set.
    """

    value: Array
    noise: Array
    calibrated: bool = True
    is_number: bool = False
    spread: Array | None = None
    is_ragged: bool = False
    ignored: Array | None = None
    usual_scale: float = 0.0
    by_parts: bool = False
    slack: Array | None = None
    is_widened: bool = False
    is_row_set: bool = False

    @cached_property
    def percentiles(self) -> tuple[float, float]:
        """Of the size and of the noise. Zeros and mask values say nothing of the real results."""
        value, noise = np.atleast_1d(self.value), np.atleast_1d(self.noise)
        size, is_noisy = magnitude(value), noise.any()
        typical = (size > 0) | (np.isfinite(value) & (noise > 0)) if is_noisy else size > 0
        typical &= ~mask_values(value, size)
        if self.ignored is not None:
            typical &= ~self.ignored
        if not typical.any():
            return 0.0, 0.0
        return _percentile(size[typical]), _percentile(noise[typical]) if is_noisy else 0.0


def with_noise(
    value: Array, wide: Array | None, nudged: Sequence[Array], is_number: bool = False
) -> Expected:
    """Take the noise of `value` from a wider run and from runs with nudged inputs."""
    calibrated = wide is not None and wide.shape == value.shape
    # A nudge of 2 ulp is four times the rounding that it stands for. Only half precision has so
    # few digits that this slack would hide real faults.
    runs = [(run, 0.25 if is_half(value.dtype) else 1.0) for run in nudged]
    if wide is not None:
        runs.append((wide, 1.0))
    noise = np.zeros(value.shape, np.float64 if is_float(value.dtype) else bool)
    for run, weight in runs:
        if run.shape != value.shape:
            continue
        if is_float(value.dtype):
            distance = np.nan_to_num(distance_between(value, run), nan=0.0, posinf=0.0)
            noise = np.asarray(np.maximum(noise, weight * distance))
        else:
            noise = np.asarray(noise | (run != value))
    is_ragged = any(run.shape != value.shape for run, _ in runs)
    return Expected(value, noise, calibrated, is_number, is_ragged=is_ragged)


def with_spread(expected: Expected, run: Array) -> Expected:
    """Take in one more run. It speaks only for the elements at which it differs."""
    value = expected.value
    if run.shape != value.shape:
        return replace(expected, is_ragged=True)
    if is_float(value.dtype):
        distance = np.where(is_same(value, run), 0.0, distance_between(value, run))
        distance = np.nan_to_num(distance, nan=np.inf, posinf=np.inf)
    else:
        distance = np.where(value == run, 0.0, np.inf)
    earlier = 0.0 if expected.spread is None else expected.spread
    return replace(expected, spread=np.asarray(np.maximum(earlier, distance)))


def with_slack(expected: Expected, runs: Sequence[Array]) -> Expected:
    """Take in the rough runs. For whole numbers, the slack is the share of them that differ."""
    value, squares = expected.value, np.zeros(expected.value.shape)
    for run in (run for run in runs if run.shape == value.shape):
        distance = distance_between(value, run) if is_float(value.dtype) else value != run
        squares += np.nan_to_num(distance, nan=0.0, posinf=0.0).clip(0, 1e150) ** 2 / len(runs)
    return replace(expected, slack=np.sqrt(squares))


def relative_allowance(dtype: np.dtype[Any], calibrated: bool) -> float:
    if dtype == np.float64:
        return 1e-9  # below what a trip through float32 loses, above what float64 kernels do
    factor = (4 if calibrated else 16) if is_half(dtype) else (64 if calibrated else 1024)
    return factor * float(ml_dtypes.finfo(dtype).eps)


def relative_of(expected: Expected) -> float:
    dtype = np.dtype(np.float32) if expected.is_widened else expected.value.dtype
    return relative_allowance(dtype, expected.calibrated or expected.is_widened)


def small_parts(expected: Expected) -> Iterator[tuple[Axes, Array]]:
    """The partitions in which a part is far smaller than the whole, with each part's allowance."""
    value = expected.value
    if not (expected.by_parts and is_float(value.dtype) and value.size):
        return
    size = np.abs(value if value.dtype.kind == "f" else value.astype(np.float32))
    for axes, count in partitions(value.shape):
        factor = _HALF_PART_FACTOR if is_half(value.dtype) else _PART_FACTOR
        factor *= 1 if count >= ENOUGH_ELEMENTS else _FEW_ELEMENTS_FACTOR
        largest = np.fmax.reduce(size, axes, keepdims=True).astype(np.float64)
        if not ((largest > 0) & (largest < np.fmax.reduce(largest, None) / factor)).any():
            continue  # the scale is no greater than that, and far slower to find
        scale = scale_of(expected)
        if (is_small := (largest > 0) & (largest < scale / factor)).any():
            # Where the whole result is unusually small, its parts get as much more as it does.
            unit = relative_of(expected) * max(1, expected.usual_scale * LEAST_SCALE / scale)
            yield axes, np.where(is_small, largest, np.inf) * (factor * unit)


def scale_of(expected: Expected) -> float:
    return expected.percentiles[0] if is_float(expected.value.dtype) else 0.0


def allowance(expected: Expected, fixed: Tolerance | None = None) -> Array:
    """The error allowed at each element of a float array."""
    return allowances(expected, fixed)[1]


def is_plainly_right(expected: Expected, actual: Array) -> bool:
    """A quick test, stricter than the measured tolerance at each element. False decides nothing."""
    value = expected.value
    if value.dtype not in (np.float32, np.float64) or not value.ndim:
        return same_bits(value, actual)
    if (actual.shape, actual.dtype) != (value.shape, value.dtype):
        return False
    relative = 0.99 * relative_allowance(value.dtype, calibrated=True)  # this arithmetic rounds too
    with np.errstate(all="ignore"):
        bound = np.abs(value) * relative
        bound += relative * (expected.usual_scale * LEAST_SCALE or scale_of(expected))
        for _, of_part in small_parts(expected):
            bound = np.minimum(bound, 0.99 * of_part)
        right = (np.abs(value - actual) < bound) | (value == actual)
    return bool((right if expected.ignored is None else right | expected.ignored).all())


def allowances(expected: Expected, fixed: Tolerance | None) -> tuple[Array, Array]:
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
    if expected.spread is not None:
        with np.errstate(over="ignore"):
            allowed = np.asarray(np.maximum(allowed, SPREAD_FACTOR * expected.spread))
    return plain, allowed


def magnitude(value: Array) -> Array:
    """In float64, and 0 where the value is not finite."""
    size = np.array(value, np.float64)
    np.abs(size, out=size)
    size[~np.isfinite(size)] = 0.0
    return size


def why_weak(expected: Expected, fixed: Tolerance | None) -> str | None:
    value = expected.value
    if expected.ignored is not None and expected.ignored.all():
        return "every position is ignored"
    if is_float(value.dtype) and not np.isfinite(value.astype(np.float64)).any():
        return "it has no finite element"
    is_vacuous = fixed is None and expected.noise.any() and _is_vacuous(expected)
    return "rounding alone changes it in PyTorch too" if is_vacuous else None


def distance_between(left: Array, right: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.abs(left.astype(np.float64) - right.astype(np.float64))


def is_same(left: Array, right: Array) -> Array:
    return (left == right) | ((left != left) & (right != right))


def shares_of(expected: Expected, actual: Array, allowed: Array) -> Array:
    """Error over allowance; infinite where a NaN or an infinity is on one side only."""
    settled = is_same(expected.value, actual) | np.isinf(allowed)
    if expected.ignored is not None:
        settled = settled | expected.ignored
    if not is_float(expected.value.dtype):
        return np.where(settled, 0.0, np.inf)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        share = distance_between(expected.value, actual) / allowed
    return np.where(settled, 0.0, np.where(np.isnan(share), np.inf, share))


def mask_values(value: Array, size: Array) -> Array:
    """Huge fill values that stand far apart from the rest, as masked logits do."""
    huge = size >= MASK_MAGNITUDE
    if huge.any() and not huge.all():
        fills = value[huge].astype(np.float64)
        apart = size[huge].min() > _MASK_GAP * _percentile(size[~huge])
        if apart and ((fills < 0).all() or fills.min() == fills.max()):
            return huge
    return np.zeros(value.shape, bool)


def _is_vacuous(expected: Expected) -> bool:
    """PyTorch is so far from itself that a result of zero would pass at most elements."""
    if not is_float(expected.value.dtype):
        return bool(expected.noise.mean() > 0.5)
    size = np.abs(expected.value.astype(np.float64))
    real = np.isfinite(size) & (size > 0)
    return bool(real.any() and np.mean(NOISE_FACTOR * expected.noise[real] > size[real]) > 0.5)


def _percentile(values: Array) -> float:
    """As `np.percentile`, which costs more than a small model's run. `values` is reordered."""
    below, part = divmod((len(values) - 1) * PERCENTILE, 100)
    values.partition(below)
    low = float(values[below])
    return low + (float(values[below + 1 :].min()) - low) * part / 100 if part else low


def has_content(expected: Expected, but_zeros: bool = False) -> bool:
    """Whether any element that is compared is a finite number."""
    value = expected.value
    counts = np.isfinite(value) if is_float(value.dtype) else np.ones(value.shape, bool)
    counts = counts & (value != 0) if but_zeros else counts
    return bool((counts if expected.ignored is None else counts & ~expected.ignored).any())
