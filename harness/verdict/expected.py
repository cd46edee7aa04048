"""An eager result, with how far the variants of PyTorch's run are from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from harness.core.arrays import Array, is_float, is_half
from harness.verdict.constants import FAR, MASK_MAGNITUDE, NUDGE_ULPS, PERCENTILE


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
        is_batch_of_sets: Each item of its first axis is such a set, filled up with rows of zeros.
        noise_from: The variant with the largest part in `noise`.
        explained_by: The other variants that have explained some of a file's difference.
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
    is_batch_of_sets: bool = False
    noise_from: str = "rounding"
    explained_by: frozenset[str] = frozenset()

    def left_out(self, actual: Array) -> Array | bool:
        """NaN or infinity still counts where PyTorch is finite: it survives a mask's zero."""
        if self.ignored is None or not is_float(self.value.dtype):
            return False if self.ignored is None else self.ignored
        return self.ignored & (np.isfinite(actual) | ~np.isfinite(self.value))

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
    runs = [(run, 1 / (2 * NUDGE_ULPS) if is_half(value.dtype) else 1.0) for run in nudged]
    if wide is not None:
        runs.append((wide, 1.0))
    noise = np.zeros(value.shape, np.float64 if is_float(value.dtype) else bool)
    most = 0.0
    for run, weight in runs:
        if run.shape != value.shape:
            continue
        most = float(noise.max(initial=0)) if run is wide else 0.0
        if is_float(value.dtype):
            distance = np.nan_to_num(distance_between(value, run), nan=0.0, posinf=0.0)
            noise = np.asarray(np.maximum(noise, weight * distance))
        else:
            noise = np.asarray(noise | (run != value))
    is_ragged = any(run.shape != value.shape for run, _ in runs)
    origin = "float64" if calibrated and noise.max(initial=0) > most else "rounding"
    return Expected(value, noise, calibrated, is_number, is_ragged=is_ragged, noise_from=origin)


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


def scale_of(expected: Expected) -> float:
    return expected.percentiles[0] if is_float(expected.value.dtype) else 0.0


def magnitude(value: Array) -> Array:
    """In float64, and 0 where the value is not finite."""
    size = np.array(value, np.float64)
    np.abs(size, out=size)
    size[~np.isfinite(size)] = 0.0
    return size


def distance_between(left: Array, right: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.abs(left.astype(np.float64) - right.astype(np.float64))


def is_same(left: Array, right: Array) -> Array:
    return (left == right) | ((left != left) & (right != right))


def mask_values(value: Array, size: Array) -> Array:
    """Huge fill values that stand far apart from the rest, as masked logits do."""
    huge = size >= MASK_MAGNITUDE
    if huge.any() and not huge.all():
        fills = value[huge].astype(np.float64)
        apart = size[huge].min() > FAR * _percentile(size[~huge])
        if apart and ((fills < 0).all() or fills.min() == fills.max()):
            return huge
    return np.zeros(value.shape, bool)


def _percentile(values: Array) -> float:
    """As `np.percentile`, which costs more than a small model's run. `values` is reordered."""
    below, part = divmod((len(values) - 1) * PERCENTILE, 100)
    values.partition(below)
    low = float(values[below])
    return low + (float(values[below + 1 :].min()) - low) * part / 100 if part else low


def has_content(expected: Expected, but_zeros: bool = False) -> bool:
    """Whether any element that is compared is a finite number, and no filling."""
    value = expected.value
    counts = np.isfinite(value) if is_float(value.dtype) else np.ones(value.shape, bool)
    counts = counts & (value != 0) if but_zeros or expected.is_batch_of_sets else counts
    return bool((counts if expected.ignored is None else counts & ~expected.ignored).any())
