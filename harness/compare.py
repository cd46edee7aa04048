"""Whether two arrays agree, within a tolerance that is measured and not chosen.

docs/tolerance.md gives the rule and the reasons for its constants.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from harness import similarity
from harness.figures import Similarity, Thresholds, describe
from harness.findings import Code

Array = npt.NDArray[Any]

NOISE_FACTOR = 16
DOUBT_FACTOR = 2
PERCENTILE = 75
_MASK_MAGNITUDE = 9e3  # -10000 is the mildest mask value in common use
_MASK_GAP = 100
_FAR_BEYOND = 100  # times what would be allowed if PyTorch agreed with itself
_NEAR_OVERFLOW = 0.85  # as a power of the dtype's largest value


@dataclass(frozen=True)
class Tolerance:
    """A fixed tolerance: `atol + rtol * |expected|`, or `thresholds` for the output as a whole."""

    rtol: float
    atol: float
    thresholds: Thresholds | None = None


@dataclass(frozen=True)
class Expected:
    """An eager result, and how far PyTorch's other runs were from it at each element.

    `calibrated` says that one of those runs was in a wider dtype. A Python number has no dtype
    that the file must match. `doubt` is the same distance for the shaken runs, and `is_ragged`
    says that some run had another shape. `usual_scale` is this output's scale on the given inputs.
    """

    value: Array
    noise: Array
    calibrated: bool = True
    is_number: bool = False
    doubt: Array | None = None
    is_ragged: bool = False
    ignored: Array | None = None
    usual_scale: float = 0.0


@dataclass(frozen=True)
class Comparison:
    """`code` is None when the arrays agree; `weakness` then says if that proves little.

    `headline` continues a sentence about the output. `excused` counts the elements that agree
    only because PyTorch's own runs disagree. `overflows` says that PyTorch's value is infinite,
    or nearly, at every wrong element. `excess` is `margin` with infinite shares included.
    """

    code: Code | None = None
    headline: str = ""
    worst: str = ""
    margin: float = 0.0
    weakness: str | None = None
    wrong: int = 0
    excused: int = 0
    overflows: bool = False
    excess: float = 0.0
    similarity: Similarity | None = None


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
    is_ragged = any(run.shape != value.shape for run, _ in runs)
    return Expected(value, noise, calibrated, is_number, is_ragged=is_ragged)


def with_doubt(expected: Expected, run: Array) -> Expected:
    """Take in one more run. It speaks only for the elements at which it differs."""
    value = expected.value
    if run.shape != value.shape:
        return replace(expected, is_ragged=True)
    if is_float(value.dtype):
        distance = np.where(_same(value, run), 0.0, _distance(value, run))
        distance = np.nan_to_num(distance, nan=np.inf, posinf=np.inf)
    else:
        distance = np.where(value == run, 0.0, np.inf)
    earlier = 0.0 if expected.doubt is None else expected.doubt
    return replace(expected, doubt=np.asarray(np.maximum(earlier, distance)))


def relative_allowance(dtype: np.dtype[Any], calibrated: bool) -> float:
    if dtype == np.float64:
        return 1e-9  # below what a trip through float32 loses, above what float64 kernels do
    factor = (4 if calibrated else 16) if is_half(dtype) else (64 if calibrated else 1024)
    return factor * float(ml_dtypes.finfo(dtype).eps)


def scale_of(expected: Expected) -> float:
    return _percentiles(expected)[0] if is_float(expected.value.dtype) else 0.0


def allowance(expected: Expected, fixed: Tolerance | None = None) -> Array:
    """The error allowed at each element of a float array."""
    return _allowances(expected, fixed)[1]


def shares(expected: Expected, actual: Array, fixed: Tolerance | None = None) -> Array:
    """The share of its allowance that each element uses. Above 1 it is wrong."""
    return _shares(expected, actual, _allowances(expected, fixed)[1])


def compare(
    expected: Expected,
    actual: Array,
    fixed: Tolerance | None = None,
    sides: tuple[str, str] = ("PyTorch", "ONNX"),
) -> Comparison:
    value = expected.value
    if actual.shape != value.shape:
        if expected.is_ragged and actual.ndim == value.ndim:
            why = "rounding alone changes its shape in PyTorch too"
            return Comparison(weakness=why, excused=value.size)
        shapes = f"{list(value.shape)} in {sides[0]} and {list(actual.shape)} in {sides[1]}"
        return Comparison("shape", f"has shape {shapes}", wrong=max(value.size, 1), excess=np.inf)
    thresholds = fixed.thresholds if fixed else None
    is_narrowed = thresholds is not None and is_float(value.dtype) and is_half(actual.dtype)
    if expected.is_number and is_float(value.dtype) and is_float(actual.dtype):
        expected = replace(expected, value=(value := value.astype(actual.dtype)), calibrated=True)
    elif actual.dtype != value.dtype and not (expected.is_number or is_narrowed):
        dtypes = f"{value.dtype} in {sides[0]} and {actual.dtype} in {sides[1]}"
        return Comparison("dtype", f"is {dtypes}", excess=np.inf)
    if value.size == 0:
        return Comparison(weakness="it is empty")
    if thresholds is not None:
        return _compare_as_a_whole(expected, actual, thresholds, sides)

    plain, allowed = _allowances(expected, fixed)
    share = _shares(expected, actual, allowed)
    margin = float(np.max(share, where=np.isfinite(share), initial=0.0))
    wrong = int(np.count_nonzero(share > 1))
    if not wrong:
        weakness, excused = _weakness(expected, fixed), 0
        if plain is not allowed:
            beyond = _shares(expected, actual, plain)
            excused = int(np.count_nonzero(beyond > 1))
            if np.mean(beyond > _FAR_BEYOND) > 0.5:
                weakness = weakness or "rounding alone changes most of it in PyTorch too"
        return Comparison(margin=margin, excess=margin, weakness=weakness, excused=excused)
    index = tuple(int(i) for i in np.unravel_index(np.argmax(share), value.shape))
    worst = f"{list(index)}: {sides[0]} {value[index]!s}, {sides[1]} {actual[index]!s}"
    if is_float(value.dtype) and np.isfinite(error := _distance(value[index], actual[index])):
        worst += f" (off by {error:.2g}, allowed {allowed[index]:.2g})"
    headline = f"differs in {wrong:,} of {value.size:,} elements"
    overflows = is_float(value.dtype) and bool(
        np.abs(value[share > 1].astype(np.float64)).min()
        > float(ml_dtypes.finfo(value.dtype).max) ** _NEAR_OVERFLOW
    )
    return Comparison(
        "value",
        headline,
        worst,
        margin,
        wrong=wrong,
        overflows=overflows,
        excess=float(share.max()),
    )


def _compare_as_a_whole(
    expected: Expected, actual: Array, least: Thresholds, sides: tuple[str, str]
) -> Comparison:
    value = expected.value
    counts = np.ones(value.shape, bool) if expected.ignored is None else ~expected.ignored
    if is_float(value.dtype):
        ours, theirs = np.asarray(value, np.float64), np.asarray(actual, np.float64)
        # A mask's fill would outweigh all real results. It only has to stay a fill.
        is_fill = _mask_values(ours, _size(ours))
        stays_fill = is_fill & (theirs * np.sign(np.where(is_fill, ours, 1)) >= _MASK_MAGNITUDE)
        counts = counts & ~stays_fill & ~(_same(ours, theirs) & ~np.isfinite(ours))
        if (odd := counts & ~(np.isfinite(ours) & np.isfinite(theirs))).any():
            index = tuple(int(i) for i in np.argwhere(np.atleast_1d(odd))[0][: value.ndim])
            worst = f"{list(index)}: {sides[0]} {value[index]!s}, {sides[1]} {actual[index]!s}"
            headline = f"is NaN or infinite on one side only, in {odd.sum():,} elements"
            return Comparison("value", headline, worst, wrong=int(odd.sum()), excess=np.inf)
        found = similarity.of_floats(ours, theirs, counts, expected.usual_scale / 8)
    else:
        found = similarity.of_whole_numbers(value, actual, counts)
    margin = 10 ** ((least.snr - found.snr) / 20) if found.snr is not None else 0.0
    margin = max(margin, (1 - (1 if found.top_k is None else found.top_k)) / (1.0001 - least.top_k))
    if found.meets(least):
        weakness = None if counts.any() else _weakness(expected, None)
        return Comparison(margin=margin, excess=margin, weakness=weakness, similarity=found)
    headline = f"has {found}; the least allowed is {describe(**vars(least))}"
    excess = max(margin, 1.01)
    return Comparison("value", headline, "", margin, wrong=1, excess=excess, similarity=found)


def _allowances(expected: Expected, fixed: Tolerance | None) -> tuple[Array, Array]:
    """Without the disagreement among PyTorch's runs, and with it."""
    value = expected.value
    if not is_float(value.dtype):
        plain = np.zeros(value.shape)
        allowed = np.where(expected.noise, np.inf, 0.0) if fixed is None else plain
    elif fixed is not None:
        plain = allowed = np.asarray(fixed.atol + fixed.rtol * _size(value))
    else:
        scale, floor = _percentiles(expected)
        relative = relative_allowance(value.dtype, expected.calibrated)
        # Kernels approximate to a few ulp of a usual result, even where the result is near zero.
        plain = relative * _size(value) + relative * max(scale, expected.usual_scale / 8)
        plain = allowed = np.asarray(plain)
        if expected.noise.any():
            with np.errstate(over="ignore"):
                allowed = np.asarray(plain + NOISE_FACTOR * np.maximum(expected.noise, floor))
    if expected.doubt is not None:
        with np.errstate(over="ignore"):
            allowed = np.asarray(np.maximum(allowed, DOUBT_FACTOR * expected.doubt))
    return plain, allowed


def _size(value: Array) -> Array:
    size = np.abs(value.astype(np.float64))
    return np.where(np.isfinite(size), size, 0.0)


def _percentiles(expected: Expected) -> tuple[float, float]:
    """Of the size and of the noise. Zeros and mask values say nothing of the real results."""
    value, noise = np.atleast_1d(expected.value).astype(np.float64), np.atleast_1d(expected.noise)
    size = _size(value)
    typical = np.isfinite(value) & ((size > 0) | (noise > 0)) & ~_mask_values(value, size)
    if expected.ignored is not None:
        typical &= ~expected.ignored
    if not typical.any():
        return 0.0, 0.0
    floor = float(np.percentile(noise[typical], PERCENTILE)) if noise.any() else 0.0
    return float(np.percentile(size[typical], PERCENTILE)), floor


def _weakness(expected: Expected, fixed: Tolerance | None) -> str | None:
    value = expected.value
    if expected.ignored is not None and expected.ignored.all():
        return "every position is ignored"
    if is_float(value.dtype) and not np.isfinite(value.astype(np.float64)).any():
        return "it has no finite element"
    is_vacuous = fixed is None and expected.noise.any() and _is_vacuous(expected)
    return "rounding alone changes it in PyTorch too" if is_vacuous else None


def _distance(left: Array, right: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.abs(left.astype(np.float64) - right.astype(np.float64))


def _same(left: Array, right: Array) -> Array:
    return (left == right) | ((left != left) & (right != right))


def _shares(expected: Expected, actual: Array, allowed: Array) -> Array:
    """Error over allowance; infinite where a NaN or an infinity is on one side only."""
    settled = _same(expected.value, actual) | np.isinf(allowed)
    if expected.ignored is not None:
        settled = settled | expected.ignored
    if not is_float(expected.value.dtype):
        return np.where(settled, 0.0, np.inf)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        share = _distance(expected.value, actual) / allowed
    return np.where(settled, 0.0, np.where(np.isnan(share), np.inf, share))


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
    if not is_float(expected.value.dtype):
        return bool(expected.noise.mean() > 0.5)
    size = np.abs(expected.value.astype(np.float64))
    real = np.isfinite(size) & (size > 0)
    return bool(real.any() and np.mean(NOISE_FACTOR * expected.noise[real] > size[real]) > 0.5)
