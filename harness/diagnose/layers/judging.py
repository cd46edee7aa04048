"""The figures of one layer, and whether rounding explains them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from harness.artifact.weights.decoding import Decoded
from harness.core.arrays import Array, is_float
from harness.core.findings import Layer
from harness.diagnose.culprit import Origin
from harness.verdict.constants import (
    BEYOND_ROUNDING,
    EXPLAINED,
    LEAST_CHANGE,
    LOST,
    NOTABLE,
    WEIGHT_STEPS,
)
from harness.verdict.expected import Expected, is_same, magnitude, mask_values
from harness.verdict.similarity import of_floats

DEFECTS = "a wrong scale", "a wrong zero point", "a weight"  # which no calibration explains
_EXACT = 200.0  # dB
_MOST_COSTED = 32


@dataclass(frozen=True, eq=False)
class Segment:
    """The nodes that lead to one value, with what they give and should give on the same inputs.
    `weights` gives the right weight of the first that has one, and the one that is stored."""

    name: str
    origin: Origin
    node: ir.Node | None
    expected: Array
    actual: Array
    weights: Callable[[], tuple[Array | None, Decoded | None]]
    nodes: frozenset[str] = frozenset()

    @property
    def error(self) -> Array:
        """A mask's fill only has to stay a fill."""
        with np.errstate(all="ignore"):
            is_fill = mask_values(self.expected, magnitude(self.expected))
            is_fill &= self.actual * np.sign(self.expected) >= 1e3
            is_settled = is_fill | is_same(self.expected, self.actual) | np.isnan(self.expected)
            return np.where(is_settled, 0, self.actual - self.expected)

    @property
    def added(self) -> float:
        size = magnitude(self.expected)
        signal = np.sum(size**2, where=~mask_values(self.expected, size))
        return _decibels(float(signal), float(np.sum(self.error.astype(np.float64) ** 2)))


def ranked(
    segments: Iterable[Segment],
    output_with: Callable[[Segment], Array | None],
    expected: Expected,
    precision: str,
    only_defects: bool,
    most: int | None = _MOST_COSTED,
) -> list[tuple[Layer, Segment]]:
    """Broken layers come first, as they run, since one may take the next out of its range. The
    rest go by cost: what is left of the output's signal if this layer alone has its error. Only
    the `most` noisiest get that run."""
    added = {segment: segment.added for segment in segments}
    noisiest = sorted((s for s in added if added[s] < _EXACT), key=added.__getitem__)[:most]
    found = []
    for segment in (segment for segment in added if segment in noisiest):
        fault, node = _fault_of(segment, precision), segment.node.name if segment.node else None
        if not only_defects or str(fault).startswith(DEFECTS):
            figures = (
                round(added[segment], 1),
                round(signal_to_noise(expected, output_with(segment)), 1),
            )
            found.append((Layer(segment.name, node, *figures, fault), segment))
    return sorted(found, key=lambda pair: () if pair[0].fault else (pair[0].cost, pair[0].added))


def signal_to_noise(expected: Expected, actual: Array | None) -> float:
    value = expected.value
    if actual is None or actual.shape != value.shape:
        return -_EXACT
    counts = np.ones(value.shape, bool) if expected.ignored is None else ~expected.ignored
    if not is_float(value.dtype):
        return _decibels(float(counts.sum()), float((counts & (value != actual)).sum()))
    counts = counts & np.isfinite(value) & ~mask_values(value, magnitude(value))
    if not np.isfinite(actual[counts]).all():
        return -_EXACT
    figure = of_floats(value, actual, counts).snr
    return _EXACT if figure is None else figure


def _decibels(signal: float, noise: float) -> float:
    if not noise:
        return _EXACT
    ratio = signal / noise
    return max(min(10 * math.log10(ratio), _EXACT), -_EXACT) if ratio > 0 else -_EXACT


def _fault_of(segment: Segment, precision: str) -> str | None:
    """Rounding scatters. A wrong scale, zero point or range leaves an error of one simple form."""
    share, error = 10 ** (-segment.added / 20), segment.error.astype(np.float64)
    if not np.isfinite(error).all():
        return "NaN or infinity"
    if share < NOTABLE[precision]:
        return None
    ours = np.where(error == 0, 0, np.nan_to_num(segment.expected)).astype(np.float64)
    forms = _forms(np.atleast_2d(ours), np.atleast_2d(error), segment, precision)
    left = {name: np.sum((error - form.reshape(error.shape)) ** 2) for name, form in forms.items()}
    best = min(left, key=left.__getitem__)
    if left[best] < (1 - EXPLAINED) * np.sum(error**2) and error.size >= 16:
        return best
    if _is_beyond_rounding(*segment.weights()):
        return "a weight that is not the model's"
    return "more error than rounding makes" if share > BEYOND_ROUNDING[precision] else None


def _is_beyond_rounding(right: Array | None, stored: Decoded | None) -> bool:
    """It may be transposed, and a folded norm scales each channel, though hardly ever to zero."""
    if right is None or stored is None or right.ndim < 2:
        return False
    values = stored.values.astype(np.float32)
    allowed = WEIGHT_STEPS**2 * np.mean((stored.absolute + stored.relative * np.abs(values)) ** 2)
    errors = []
    for ours in (form for form in (right, right.T) if form.shape == values.shape):
        ours = ours.astype(np.float32)
        errors.append(np.mean((ours - values) ** 2))
        for rest in (tuple(range(1, ours.ndim)), tuple(range(ours.ndim - 1))):
            power = np.sum(ours**2, rest, keepdims=True)
            gains = np.sum(ours * values, rest, keepdims=True) / np.maximum(power, 1e-30)
            if np.mean((np.abs(gains) < LOST) & (power > 0)) < LOST:
                errors.append(np.mean((ours * gains - values) ** 2))
    return bool(errors) and bool(min(errors) > max(allowed, LEAST_CHANGE**2 * np.mean(values**2)))


def _forms(ours: Array, error: Array, segment: Segment, precision: str) -> dict[str, Array]:
    channels = 1 if ours.ndim == 4 else ours.ndim - 1
    others = tuple(axis for axis in range(ours.ndim) if axis != channels)
    gain = np.sum(ours * error) / max(np.sum(ours**2), 1e-300)
    forms = {f"a wrong scale: {1 + gain:.3g} times the right one": gain * ours}
    if ours.size >= 4 * ours.shape[channels]:  # a bias is added after the scale
        varying, bias = ours - ours.mean(others, keepdims=True), error.mean(others, keepdims=True)
        gain = np.sum(varying * error) / max(np.sum(varying**2), 1e-300)
        if np.sum((error - bias - gain * varying) ** 2) < (1 - EXPLAINED) * np.sum(
            (error - bias) ** 2
        ):
            forms[f"a wrong scale: {1 + gain:.3g} times the right one"] = gain * varying + bias
    low, high = float(segment.actual.min()), float(segment.actual.max())
    forms[f"a saturated range: cut to {low:.3g} to {high:.3g}"] = ours.clip(low, high) - ours
    if precision == "quantized" and ours.shape[channels] >= 8:
        shift = error.mean(channels, keepdims=True)
        forms["a wrong zero point: all channels shift alike"] = np.broadcast_to(shift, error.shape)
    return forms
