"""The measure for a file in lower precision than its model, whose elements cannot match."""

import math

import numpy as np

from harness.core.arrays import Array, is_float
from harness.core.scores import EXACT, Similarity, decibels, describe
from harness.verdict.bit_width import beyond_the_prediction
from harness.verdict.compare import Comparison, Sides, compare_form, in_dtype_of
from harness.verdict.constants import FEW, LEAST_SCALE, LITTLE, MANY, MASK_MAGNITUDE, TOP_K
from harness.verdict.expected import Expected, is_same, magnitude, mask_values
from harness.verdict.tolerance import Similar, why_weak


def compare_as_a_whole(
    expected: Expected, actual: Array, similar: Similar, sides: Sides
) -> Comparison:
    expected, least = in_dtype_of(actual, expected), similar.least
    if settled := compare_form(expected, actual, sides, may_be_half=True):
        return settled
    value = expected.value
    counts = ~np.broadcast_to(expected.left_out(actual), value.shape)
    if is_float(value.dtype):
        ours, theirs = np.asarray(value, np.float64), np.asarray(actual, np.float64)
        # A mask's fill would outweigh all real results. It only has to stay a fill.
        is_fill = mask_values(ours, magnitude(ours))
        is_fill &= (ours < 0) | (is_fill.sum() > 1)  # one large result is a result
        stays_fill = is_fill & (theirs * np.sign(np.where(is_fill, ours, 1)) >= MASK_MAGNITUDE)
        counts = counts & ~stays_fill & ~(is_same(ours, theirs) & ~np.isfinite(ours))
        if (odd := counts & ~(np.isfinite(ours) & np.isfinite(theirs))).any():
            index = tuple(int(i) for i in np.argwhere(np.atleast_1d(odd))[0][: value.ndim])
            worst = f"{list(index)}: {sides[0]} {value[index]!s}, {sides[1]} {actual[index]!s}"
            headline = f"is NaN or infinite on one side only, in {odd.sum():,} elements"
            return Comparison("value", headline, worst, wrong=int(odd.sum()), ratio=np.inf)
        found = of_floats(ours, theirs, counts, expected.usual_scale * LEAST_SCALE)
    else:
        # A label that the emulated runs change as well is a near tie.
        sure = counts if expected.spread is None else counts & (expected.spread == 0)
        found = of_whole_numbers(value, actual, sure)
    ratio = 10 ** ((least.snr - found.snr) / 20) if found.snr is not None else 0.0
    ratio = max(ratio, (1 - (1 if found.top_k is None else found.top_k)) / (1.0001 - least.top_k))
    why = None if found.meets(least) else f"the least allowed is {describe(**vars(least))}"
    if similar.is_predicted and counts.any():
        beyond, how = beyond_the_prediction(expected, actual, counts)
        ratio, why = max(ratio, beyond), how if beyond > 1 else why
    if why is None:
        weakness = None if counts.any() else why_weak(expected, None)
        return Comparison(margin=ratio, ratio=ratio, weakness=weakness, similarity=found)
    margin, ratio = min(ratio, EXACT**2), max(ratio, 1.01)
    return Comparison(
        "value", f"has {found}; {why}", "", margin, wrong=1, ratio=ratio, similarity=found
    )


def signal_to_noise(expected: Expected, actual: Array | None) -> float:
    """In dB, for a person to read."""
    value = expected.value
    if actual is None or actual.shape != value.shape:
        return -EXACT
    counts = np.ones(value.shape, bool) if expected.ignored is None else ~expected.ignored
    if not is_float(value.dtype):
        return decibels(float(counts.sum()), float((counts & (value != actual)).sum()))
    counts = counts & np.isfinite(value) & ~mask_values(value, magnitude(value))
    if not np.isfinite(actual[counts]).all():
        return -EXACT
    figure = of_floats(value, actual, counts).snr
    return EXACT if figure is None else figure


def of_whole_numbers(expected: Array, actual: Array, counts: Array) -> Similarity:
    return Similarity(top_k=float((expected == actual)[counts].mean()) if counts.any() else None)


def of_floats(expected: Array, actual: Array, counts: Array, quiet: float = 0.0) -> Similarity:
    """Over the elements that `counts` marks. A row counts as no smaller than `quiet` per element,
    since a result that happens to be near zero has no direction to keep."""
    if not counts.any():
        return Similarity()
    ours, theirs = (np.where(counts, side.astype(np.float64), 0.0) for side in (expected, actual))
    # An offset that all elements share would make any two results look alike.
    with np.errstate(over="ignore"):
        offset = float(ours[counts].mean())
    if counts.sum() >= MANY and math.isfinite(offset):
        ours, theirs = (np.where(counts, side - offset, 0.0) for side in (ours, theirs))
        quiet = max(quiet, abs(offset) * LITTLE / 2)  # rounding grows with it
    unit = max(np.abs(ours).max(), np.abs(theirs).max()) or 1.0  # or a square could overflow
    quiet = max(quiet, unit * math.sqrt(np.mean((ours[counts] / unit) ** 2)) * FEW)
    has_rows = ours.ndim > 1 and ours[0].size >= MANY
    rows = (side.reshape(len(ours) if has_rows else 1, -1) for side in (ours, theirs, counts))
    figures = [
        _figures(left[kept] / unit, right[kept] / unit, quiet / unit)
        for left, right, kept in zip(*rows, strict=True)
        if kept.any()
    ]
    cosines, ratios = zip(*figures, strict=True)
    return Similarity("", min(cosines), min(ratios), _top_k(ours, theirs, counts))


def _figures(ours: Array, theirs: Array, quiet: float) -> tuple[float, float]:
    signal, other, noise = (float(v @ v) for v in (ours, theirs, ours - theirs))
    floor = quiet**2 * ours.size
    if not noise:
        return 1.0, EXACT
    if signal < floor:
        cosine = math.sqrt(floor / (floor + noise))
    else:
        cosine = float(ours @ theirs) / math.sqrt(signal * other) if signal * other else 0.0
    return min(cosine, 1.0), decibels(max(signal, floor), noise)


def _top_k(ours: Array, theirs: Array, counts: Array) -> float | None:
    if not ours.ndim or ours.shape[-1] < 2 * TOP_K:
        return None
    ours, theirs = (np.where(counts, side, -np.inf)[counts.any(-1)] for side in (ours, theirs))
    # Among classes that tie in PyTorch, any is its best.
    best = np.where(ours == ours.max(-1, keepdims=True), theirs, -np.inf).max(-1, keepdims=True)
    return float(((theirs > best).sum(-1) < TOP_K).mean())
