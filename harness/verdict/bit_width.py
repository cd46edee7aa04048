"""Whether a file's error is what its bit widths predict. The `spread` is that prediction."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from harness.core.arrays import Array, is_float
from harness.core.schema import Key
from harness.core.scores import Similarity
from harness.verdict.constants import FEWEST, PREDICTED, RUINED, SATURATED
from harness.verdict.expected import Expected, distance_between, magnitude, mask_values
from harness.verdict.slices import Axes, partitions, spell_part
from harness.verdict.tolerance import relative_tolerance
from harness.verdict.variants import BIT_WIDTH


def beyond_the_prediction(
    expected: Expected, actual: Array, counts: Array
) -> tuple[float, str | None]:
    """The error ratio of the output or of its worst slice, and that in words if it is above 1."""
    value = expected.value
    spread = np.zeros(value.shape) if expected.spread is None else expected.spread
    if not is_float(value.dtype):
        wrong, unsure = (counts & (value != actual)).sum(), (counts & (spread > 0)).sum()
        ratio = wrong / max(PREDICTED * unsure, 0.5)
        return (
            ratio,
            f"{wrong:,} elements differ, and its rounding changes {unsure:,}"
            if ratio > 1
            else None,
        )
    counts = counts & np.isfinite(spread)
    parts = value.astype(np.float64), distance_between(value, actual), spread
    unit = np.abs(parts[0][counts]).max(initial=0) or 1.0  # or a square could overflow
    with np.errstate(all="ignore"):
        signal, error, noise = (np.where(counts, part / unit, 0) ** 2 for part in parts)
        usual = _mean(noise, counts, None) + relative_tolerance(np.dtype("f"), False) ** 2 * _mean(
            signal, counts, None
        )
        worst, where = 0.0, ""
        for axes in (None, *(axes for axes, count in partitions(value.shape) if count >= FEWEST)):
            ratios = _mean(error, counts, axes) / np.maximum(_mean(noise, counts, axes), usual)
            ratios = np.nan_to_num(np.sqrt(ratios), nan=0, posinf=np.inf) / (
                1 if axes is None else 2
            )
            if ratios.max() > worst and worst <= PREDICTED:
                index = np.unravel_index(ratios.argmax(), ratios.shape)
                worst = float(ratios.max())
                where = "" if axes is None else f" in {spell_part(axes, [*map(int, index)])}"
    if worst > PREDICTED:
        times = worst * (2 if where else 1)
        return (
            worst / PREDICTED,
            f"its error{where} is {times:.3g} times what its bit widths predict",
        )
    # On a real input, and of an output that is large enough to tell.
    is_ruined = not expected.usual_scale and counts.sum() >= 2 * FEWEST
    if is_ruined and (spread := parts[0][counts].std() / unit):
        ratio = float(np.sqrt(error[counts].mean()) / spread * 10 ** (RUINED / 20))
        if ratio > 1:
            return ratio, "its rounding leaves little of the result"
    return worst / PREDICTED, None


def _mean(squares: Array, counts: Array, axes: Axes | None) -> Array:
    return squares.sum(axes, keepdims=True) / np.maximum(counts.sum(axes, keepdims=True), 1)


def is_saturated(figures: Iterable[Similarity | None]) -> bool:
    """Then a range that cuts a real input off is no excuse."""
    return any(found and found.snr is not None and found.snr < SATURATED for found in figures)


@dataclass
class Usual:
    """What rounding does on the real inputs. Another input may be as far off with no more ado."""

    sizes: dict[Key, tuple[float, float]] = field(default_factory=dict)

    def note(self, step: Mapping[Key, Expected]) -> None:
        for key, expected in step.items():
            if (
                expected.spread is not None
                and is_float(expected.value.dtype)
                and key not in self.sizes
            ):
                self.sizes[key] = (
                    _usual(expected, expected.spread),
                    _usual(expected, expected.value),
                )

    def applied(self, step: Mapping[Key, Expected]) -> dict[Key, Expected]:
        done = dict(step)
        for key in step.keys() & self.sizes.keys():
            (noise, signal), expected = self.sizes[key], step[key]
            noise *= min(1, _usual(expected, expected.value) / (signal or 1))
            rules = expected.explained_by | {BIT_WIDTH.name}
            done[key] = replace(
                expected, spread=np.full(expected.value.shape, noise), explained_by=rules
            )
        return done


def _usual(expected: Expected, array: Array) -> float:
    size = magnitude(array)
    size = size[
        ~mask_values(expected.value, magnitude(expected.value))
        & (True if expected.ignored is None else ~expected.ignored)
    ]
    return float(size.mean()) if size.size else 0.0
