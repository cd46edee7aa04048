"""Whether a file's error is what its bit widths predict. The `spread` is that prediction."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from harness.core.arrays import Array, is_float
from harness.core.schema import Key
from harness.core.scores import Similarity, decibels
from harness.verdict.constants import FEW, MANY, MOST, PREDICTED, SLIGHT
from harness.verdict.expected import Expected, distance_between, magnitude, mask_values
from harness.verdict.slices import Axes, partitions, spell_part
from harness.verdict.tolerance import relative_tolerance
from harness.verdict.variants import BIT_WIDTH


def beyond_the_prediction(expected: Expected, actual: Array, counts: Array) -> tuple[float, str]:
    """The error ratio of the output or of its worst slice, and what that means if it is above 1."""
    value = expected.value
    spread = np.zeros(value.shape) if expected.spread is None else expected.spread
    if not is_float(value.dtype):
        wrong, unsure = (counts & (value != actual)).sum(), (counts & (spread > 0)).sum()
        words = f"{wrong:,} elements differ, and its rounding changes {unsure:,}"
        return float(wrong / (PREDICTED * unsure or MOST)), words
    counts = counts & np.isfinite(spread)
    parts = value.astype(np.float64), distance_between(value, actual), spread
    unit = np.abs(parts[0][counts]).max(initial=0) or 1.0  # or a square could overflow
    with np.errstate(all="ignore"):
        signal, error, noise = (np.where(counts, part / unit, 0) ** 2 for part in parts)
        least = relative_tolerance(np.dtype(np.float32), calibrated=False) ** 2
        usual, ratio, words = _mean(noise + least * signal, counts, None), 0.0, ""
        for axes in (None, *(axes for axes, count in partitions(value.shape) if count >= MANY)):
            predicted = _mean(noise, counts, axes)
            if expected.usual_scale:  # made up: where a near tie flips in one slice, it may in any
                predicted = predicted.max()
            squares = _mean(error, counts, axes) / np.maximum(predicted, usual)
            times = np.nan_to_num(np.sqrt(squares), posinf=np.inf)
            # Among many slices, one is unlucky.
            if ratio <= 1 and (own := times.max() / PREDICTED / (SLIGHT if axes else 1)) > ratio:
                index = [*map(int, np.unravel_index(times.argmax(), times.shape))]
                where = f" in {spell_part(axes, index)}" if axes else ""
                ratio = float(own)
                words = f"its error{where} is {times.max():.3g} times what its bit widths predict"
        is_telling = not expected.usual_scale and counts.sum() >= MANY  # a real input has none
        if ratio <= 1 and is_telling and (variance := (parts[0][counts] / unit).var()):
            lost = float(np.sqrt(error[counts].mean() / variance / MOST))
            return (lost, "its rounding leaves little of the result") if lost > 1 else (ratio, "")
    return ratio, words


def _mean(squares: Array, counts: Array, axes: Axes | None) -> Array:
    return squares.sum(axes, keepdims=True) / np.maximum(counts.sum(axes, keepdims=True), 1)


def is_saturated(figures: Iterable[Similarity | None]) -> bool:
    """Then a range that cuts a real input off is no excuse."""
    ratios = (found.snr for found in figures if found and found.snr is not None)
    return any(ratio < decibels(1, FEW**2) for ratio in ratios)


def is_much_worse(own: Similarity, best: Similarity) -> bool:
    return own.snr is not None and best.snr is not None and best.snr - own.snr > decibels(SLIGHT, 1)


def as_far(
    expected: Mapping[Key, Expected], own: Mapping[Key, Array], other: Mapping[Key, Array]
) -> dict[Key, Array]:
    """From PyTorch's results as `other` is from the file's `own`."""
    moved = {}
    for key in expected.keys() & own.keys() & other.keys():
        if (value := expected[key].value).shape == own[key].shape == (far := other[key]).shape:
            with np.errstate(all="ignore"):
                far = value + (far - own[key].astype(float)) if is_float(value.dtype) else far
            moved[key] = np.where(other[key] == own[key], value, far)
    return moved


@dataclass
class Usual:
    """What rounding does on the example. Another input may be as far off with no emulation."""

    sizes: dict[Key, tuple[float, float]] = field(default_factory=dict)

    def note(self, step: Mapping[Key, Expected]) -> None:
        for key, known in step.items():
            if known.spread is not None and is_float(known.value.dtype):
                self.sizes.setdefault(
                    key, (_usual(known, known.spread), _usual(known, known.value))
                )

    def applied(self, step: Mapping[Key, Expected]) -> dict[Key, Expected]:
        done = dict(step)
        for key in step.keys() & self.sizes.keys():
            (noise, signal), known = self.sizes[key], step[key]
            noise *= min(1, _usual(known, known.value) / (signal or 1))
            rules = known.explained_by | {BIT_WIDTH.name}
            done[key] = replace(known, spread=np.full(known.value.shape, noise), explained_by=rules)
        return done


def _usual(expected: Expected, array: Array) -> float:
    value = expected.value
    counts = ~mask_values(value, magnitude(value)) & ~np.asarray(expected.left_out(value))
    return float(magnitude(array)[counts].mean()) if counts.any() else 0.0
