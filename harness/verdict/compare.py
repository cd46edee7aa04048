"""Whether two arrays agree within their tolerance, and how to say so if they do not."""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from harness.core.arrays import Array, is_float, is_half
from harness.core.findings import Code
from harness.core.scores import Similarity
from harness.verdict.constants import FAR, MOST, NEAR_OVERFLOW
from harness.verdict.expected import Expected, distance_between
from harness.verdict.tolerance import (
    Fixed,
    allowed_errors,
    error_ratios,
    kernel_error,
    small_parts,
    why_weak,
)
from harness.verdict.variants import BIT_WIDTH

Sides = tuple[str, str]
SIDES = "PyTorch", "ONNX"


@dataclass(frozen=True)
class Comparison:
    """`code` is None when the arrays agree; `weakness` then says if that proves little.

    `headline` continues a sentence about the output. `excused` counts the elements that agree
    only because PyTorch's own runs disagree. `overflows` says that PyTorch's value is infinite,
    or nearly, at every wrong element. `ratio` is `margin` with infinite shares included.
    If it `wants_slack`, rough runs may yet excuse the difference.
    """

    code: Code | None = None
    headline: str = ""
    worst: str = ""
    margin: float = 0.0
    weakness: str | None = None
    wrong: int = 0
    excused: int = 0
    overflows: bool = False
    ratio: float = 0.0
    similarity: Similarity | None = None
    wants_slack: bool = False
    explained_by: frozenset[str] = frozenset()


def compare(
    expected: Expected, actual: Array, fixed: Fixed | None = None, sides: Sides = SIDES
) -> Comparison:
    """Element by element."""
    expected = in_dtype_of(actual, expected)
    if settled := compare_form(expected, actual, sides):
        return settled
    value = expected.value
    plain, allowed = allowed_errors(expected, fixed)
    share = error_ratios(expected, actual, allowed)
    margin = float(np.max(share, where=np.isfinite(share), initial=0.0))
    wrong = int(np.count_nonzero(share > 1))
    if not wrong:
        weakness, excused = why_weak(expected, fixed), 0
        if plain is not allowed:
            beyond = error_ratios(expected, actual, plain)
            excused = int(np.count_nonzero(beyond > 1))
            if np.mean(beyond > FAR) > MOST and BIT_WIDTH.name not in expected.explained_by:
                weakness = weakness or "PyTorch's own runs disagree on most of it"
        agreed = Comparison(margin=margin, ratio=margin, weakness=weakness, excused=excused)
        needs_noise = excused and not expected.explained_by
        return replace(agreed, explained_by=frozenset([expected.noise_from] * bool(needs_noise)))
    index = tuple(int(i) for i in np.unravel_index(np.argmax(share), value.shape))
    worst = f"{list(index)}: {sides[0]} {value[index]!s}, {sides[1]} {actual[index]!s}"
    error = distance_between(value[index], actual[index]) if is_float(value.dtype) else np.inf
    if np.isfinite(error):
        worst += f" (off by {error:.2g}, allowed {allowed[index]:.2g})"
    headline = f"differs in {wrong:,} of {value.size:,} elements"
    overflows = is_float(value.dtype) and bool(
        np.abs(value[share > 1].astype(np.float64)).min()
        > float(ml_dtypes.finfo(value.dtype).max) ** NEAR_OVERFLOW
    )
    is_faint = bool(error < kernel_error(value))
    return Comparison(
        "value",
        headline,
        worst,
        margin,
        wrong=wrong,
        overflows=overflows,
        ratio=float(share.max()),
        wants_slack=fixed is None
        and expected.slack is None
        and (is_faint or any(small_parts(expected))),
    )


def compare_form(
    expected: Expected, actual: Array, sides: Sides, may_be_half: bool = False
) -> Comparison | None:
    """None unless the shapes and dtypes settle it."""
    value = expected.value
    if actual.shape != value.shape and not (expected.is_ragged and actual.ndim == value.ndim):
        shapes = f"{list(value.shape)} in {sides[0]} and {list(actual.shape)} in {sides[1]}"
        return Comparison("shape", f"has shape {shapes}", wrong=max(value.size, 1), ratio=np.inf)
    is_narrowed = may_be_half and is_float(value.dtype) and is_half(actual.dtype)
    if actual.dtype != value.dtype and not (expected.is_number or is_narrowed):
        dtypes = f"{value.dtype} in {sides[0]} and {actual.dtype} in {sides[1]}"
        return Comparison("dtype", f"is {dtypes}", ratio=np.inf)
    if actual.shape != value.shape:
        why = "rounding alone changes its shape in PyTorch too"
        return Comparison(weakness=why, excused=value.size, explained_by=frozenset(["rounding"]))
    return None if value.size else Comparison(weakness="it is empty")


def in_dtype_of(actual: Array, expected: Expected) -> Expected:
    """A Python float takes the dtype that the file gives it."""
    if expected.is_number and is_float(expected.value.dtype) and is_float(actual.dtype):
        return replace(expected, value=expected.value.astype(actual.dtype), calibrated=True)
    return expected
