"""Kolmogorov-Smirnov tests, with limits that a right sample exceeds about once in a billion."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from harness.core.arrays import Array
from harness.verdict.constants import CHANCE, COARSE, FAR, LITTLE, PERCENTILE, SLIGHT

_MOST_ELEMENTS = 32  # that are tested one by one; the statistics cover the rest


def off_uniform(quantiles: Array) -> float | None:
    """How far they are from uniform on [0, 1], if that is further than chance allows."""
    if not (count := quantiles.size):
        return None
    ordered = np.sort(np.nan_to_num(quantiles, nan=2.0), axis=None)
    distance = float(np.abs(ordered - (np.arange(count) + 0.5) / count).max())
    return distance if distance > math.sqrt(math.log(2 / CHANCE) / (2 * count)) + COARSE else None


def how_apart(ours: Sequence[Array], theirs: Sequence[Array]) -> str | None:
    """The first statistic in which equally many runs of two sides differ beyond chance."""
    limit = math.sqrt(math.log(2 / CHANCE) / len(ours))
    for name, (left, right), slack in _statistics(ours, theirs):
        if max(_lead(left, right, slack), _lead(right, left, slack)) > limit:
            figures = (f"{side.mean():.3g} ± {side.std():.2g}" for side in (left, right))
            return f"{name} is {next(figures)} in PyTorch, and {next(figures)} in ONNX"
    return None


def _lead(left: Array, right: Array, slack: float) -> float:
    """The most by which more of `left` is below a value than `right` is below that plus `slack`."""
    left, right = np.sort(left), np.sort(right)
    ahead = np.searchsorted(left, left, "right") - np.searchsorted(right, left + slack, "right")
    return float(ahead.max()) / len(left)


def _statistics(
    ours: Sequence[Array], theirs: Sequence[Array]
) -> Iterator[tuple[str, Array, float]]:
    """Each as its name, its value by side and run, and the difference that rounding may make."""
    yield "its size", np.array([[run.size for run in side] for side in (ours, theirs)]), 0
    if len({run.shape for run in (*ours, *theirs)}) > 1 or not ours[0].size:
        return
    runs = np.array([ours, theirs], np.float64).reshape(2, len(ours), -1)
    yield "the count of what is not finite", (~np.isfinite(runs)).sum(2), 0
    runs = np.nan_to_num(runs, nan=0, posinf=0, neginf=0).clip(-1e100, 1e100)
    rounding = COARSE * LITTLE  # of an output's size: what may be no noise at all
    slack = (
        rounding
        * float(np.percentile(np.abs(runs[0]), PERCENTILE))
        * (ours[0].dtype.kind not in "biu")
    )
    # From both sides together, so that neither is favoured.
    centred = runs - np.median(runs, (0, 1))
    standard = centred / np.maximum(np.abs(centred).mean((0, 1)), max(FAR * slack, 1e-100))
    yield "its standardised mean", standard.mean(2), SLIGHT * COARSE
    yield "its standardised spread", np.abs(standard).mean(2), SLIGHT * COARSE
    yield "its largest deviation", np.abs(standard).max(2), LITTLE
    for index in np.unique(np.linspace(0, runs.shape[2] - 1, _MOST_ELEMENTS).astype(int)):
        place = [*map(int, np.unravel_index(index, ours[0].shape))]
        yield f"element {place}", runs[:, :, index], slack + rounding * abs(runs[0, 0, index])
