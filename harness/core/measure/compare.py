"""Whether two arrays agree within their tolerance, and how to say so if they do not."""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from harness.core.arrays import Array, is_float, is_half
from harness.core.findings import Code
from harness.core.measure import similarity
from harness.core.measure.scores import Similarity, Thresholds, describe
from harness.core.measure.tolerance import (
    LEAST_SCALE,
    MASK_MAGNITUDE,
    Expected,
    Tolerance,
    allowances,
    distance_between,
    is_same,
    magnitude,
    mask_values,
    shares_of,
    why_weak,
)

_FAR_BEYOND = 100  # times what would be allowed if PyTorch agreed with itself
_NEAR_OVERFLOW = 0.85  # as a power of the dtype's largest value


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

    plain, allowed = allowances(expected, fixed)
    share = shares_of(expected, actual, allowed)
    margin = float(np.max(share, where=np.isfinite(share), initial=0.0))
    wrong = int(np.count_nonzero(share > 1))
    if not wrong:
        weakness, excused = why_weak(expected, fixed), 0
        if plain is not allowed:
            beyond = shares_of(expected, actual, plain)
            excused = int(np.count_nonzero(beyond > 1))
            if np.mean(beyond > _FAR_BEYOND) > 0.5:
                weakness = weakness or "rounding alone changes most of it in PyTorch too"
        return Comparison(margin=margin, excess=margin, weakness=weakness, excused=excused)
    index = tuple(int(i) for i in np.unravel_index(np.argmax(share), value.shape))
    worst = f"{list(index)}: {sides[0]} {value[index]!s}, {sides[1]} {actual[index]!s}"
    if is_float(value.dtype) and np.isfinite(
        error := distance_between(value[index], actual[index])
    ):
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
        is_fill = mask_values(ours, magnitude(ours))
        stays_fill = is_fill & (theirs * np.sign(np.where(is_fill, ours, 1)) >= MASK_MAGNITUDE)
        counts = counts & ~stays_fill & ~(is_same(ours, theirs) & ~np.isfinite(ours))
        if (odd := counts & ~(np.isfinite(ours) & np.isfinite(theirs))).any():
            index = tuple(int(i) for i in np.argwhere(np.atleast_1d(odd))[0][: value.ndim])
            worst = f"{list(index)}: {sides[0]} {value[index]!s}, {sides[1]} {actual[index]!s}"
            headline = f"is NaN or infinite on one side only, in {odd.sum():,} elements"
            return Comparison("value", headline, worst, wrong=int(odd.sum()), excess=np.inf)
        found = similarity.of_floats(ours, theirs, counts, expected.usual_scale * LEAST_SCALE)
    else:
        found = similarity.of_whole_numbers(value, actual, counts)
    margin = 10 ** ((least.snr - found.snr) / 20) if found.snr is not None else 0.0
    margin = max(margin, (1 - (1 if found.top_k is None else found.top_k)) / (1.0001 - least.top_k))
    if found.meets(least):
        weakness = None if counts.any() else why_weak(expected, None)
        return Comparison(margin=margin, excess=margin, weakness=weakness, similarity=found)
    headline = f"has {found}; the least allowed is {describe(**vars(least))}"
    excess = max(margin, 1.01)
    return Comparison("value", headline, "", margin, wrong=1, excess=excess, similarity=found)
