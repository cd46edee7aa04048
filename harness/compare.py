"""Whether two arrays agree, within a tolerance that is measured and not chosen.

docs/tolerance.md gives the rule and the reasons for its constants.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from harness.findings import Code

Array = npt.NDArray[Any]

NOISE_FACTOR = 16
PERCENTILE = 75
_MASK_MAGNITUDE = 9e3  # -10000 is the mildest mask value in common use
_MASK_GAP = 100


@dataclass(frozen=True)
class Tolerance:
    """A fixed tolerance: `atol + rtol * |expected|`."""

    rtol: float
    atol: float


@dataclass(frozen=True)
class Expected:
    """An eager result, and how far PyTorch's other runs were from it at each element.

    `calibrated` says that one of those runs was in a wider dtype. A Python number has no dtype
    that the file must match.
    """

    value: Array
    noise: Array
    calibrated: bool = True
    is_number: bool = False


@dataclass(frozen=True)
class Comparison:
    """`code` is None when the arrays agree; `weakness` then says if that proves little.

    `headline` continues a sentence about the output.
    """

    code: Code | None = None
    headline: str = ""
    worst: str = ""
    margin: float = 0.0
    weakness: str | None = None


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def is_half(dtype: np.dtype[Any]) -> bool:
    return is_float(dtype) and dtype.itemsize <= 2


def measure(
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
            distance = np.nan_to_num(_distance(value, run), nan=0.0, posinf=0.0)
            noise = np.asarray(np.maximum(noise, weight * distance))
        else:
            noise = np.asarray(noise | (run != value))
    return Expected(value, noise, calibrated, is_number)


def relative_allowance(dtype: np.dtype[Any], calibrated: bool) -> float:
    if dtype == np.float64:
        return 1e-9  # below what a trip through float32 loses, above what float64 kernels do
    factor = (4 if calibrated else 16) if is_half(dtype) else (64 if calibrated else 1024)
    return factor * float(ml_dtypes.finfo(dtype).eps)


def allowance(expected: Expected, fixed: Tolerance | None = None) -> Array:
    """The error allowed at each element of a float array."""
    value = np.atleast_1d(expected.value).astype(np.float64)
    size = np.nan_to_num(np.abs(value), nan=0.0, posinf=0.0)
    if fixed is not None:
        return (fixed.atol + fixed.rtol * size).reshape(expected.value.shape)
    noise = np.atleast_1d(expected.noise)
    # Exact zeros and mask values say nothing of how large the real results are.
    typical = np.isfinite(value) & ((size > 0) | (noise > 0)) & ~_mask_values(value, size)
    scale = floor = 0.0
    if typical.any():
        scale = float(np.percentile(size[typical], PERCENTILE))
        floor = float(np.percentile(noise[typical], PERCENTILE))
    relative = relative_allowance(expected.value.dtype, expected.calibrated)
    with np.errstate(over="ignore"):
        allowed = NOISE_FACTOR * np.maximum(noise, floor) + relative * size + relative * scale
    return allowed.reshape(expected.value.shape)


def compare(
    expected: Expected,
    actual: Array,
    fixed: Tolerance | None = None,
    sides: tuple[str, str] = ("PyTorch", "ONNX"),
) -> Comparison:
    value = expected.value
    if actual.shape != value.shape:
        shapes = f"{list(value.shape)} in {sides[0]} and {list(actual.shape)} in {sides[1]}"
        return Comparison("shape", f"has shape {shapes}")
    if expected.is_number and is_float(value.dtype) and is_float(actual.dtype):
        expected = Expected(value := value.astype(actual.dtype), expected.noise)
    elif actual.dtype != value.dtype and not expected.is_number:
        return Comparison(
            "dtype", f"is {value.dtype} in {sides[0]} and {actual.dtype} in {sides[1]}"
        )
    if value.size == 0:
        return Comparison(weakness="it is empty")

    if is_float(value.dtype):
        allowed = allowance(expected, fixed)
        share = _share_of_allowance(value, actual, allowed)
        vacuous = fixed is None and _is_vacuous(expected)
    else:
        allowed = None
        excused = expected.noise if fixed is None else np.zeros(value.shape, bool)
        share = np.where((value != actual) & ~excused, np.inf, 0.0)
        vacuous = bool(excused.mean() > 0.5)

    margin = float(np.max(share, where=np.isfinite(share), initial=0.0))
    wrong = int(np.count_nonzero(share > 1))
    if not wrong:
        weakness = "rounding alone changes it in PyTorch too" if vacuous else None
        if allowed is not None and not np.isfinite(value.astype(np.float64)).any():
            weakness = "it has no finite element"
        return Comparison(margin=margin, weakness=weakness)
    index = tuple(int(i) for i in np.unravel_index(np.argmax(share), value.shape))
    worst = f"{list(index)}: {sides[0]} {value[index]!s}, {sides[1]} {actual[index]!s}"
    if allowed is not None and np.isfinite(error := _distance(value[index], actual[index])):
        worst += f" (off by {error:.2g}, allowed {allowed[index]:.2g})"
    return Comparison("value", f"differs in {wrong:,} of {value.size:,} elements", worst, margin)


def _distance(left: Array, right: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.abs(left.astype(np.float64) - right.astype(np.float64))


def _share_of_allowance(value: Array, actual: Array, allowed: Array) -> Array:
    """Error over allowance; infinite where a NaN or an infinity is on one side only."""
    value, actual = value.astype(np.float64), actual.astype(np.float64)
    same = (value == actual) | (np.isnan(value) & np.isnan(actual))
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        share = _distance(value, actual) / allowed
    return np.where(same, 0.0, np.where(np.isnan(share), np.inf, share))


def _mask_values(value: Array, size: Array) -> Array:
    """Huge fill values that stand far apart from the rest, as masked logits do."""
    huge = size >= _MASK_MAGNITUDE
    if huge.any() and not huge.all():
        fills = value[huge]
        apart = size[huge].min() > _MASK_GAP * np.percentile(size[~huge], PERCENTILE)
        if apart and ((fills < 0).all() or fills.min() == fills.max()):
            return huge
    return np.zeros(value.shape, bool)


def _is_vacuous(expected: Expected) -> bool:
    """PyTorch is so far from itself that a result of zero would pass at most elements."""
    size = np.abs(expected.value.astype(np.float64))
    real = np.isfinite(size) & (size > 0)
    return bool(real.any() and np.mean(NOISE_FACTOR * expected.noise[real] > size[real]) > 0.5)
