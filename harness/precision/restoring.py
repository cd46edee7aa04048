"""Putting the model's own numbers back for the rounded ones, once those are shown to be theirs."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Literal

import numpy as np

from harness.core.arrays import Array, is_float
from harness.precision.formats import rearranged
from harness.reference.operands import Operands
from harness.verdict.constants import FEWEST, LITTLE, MOST, PREDICTED
from harness.verdict.weights import (
    Rounded,
    factors_for,
    forms_of,
    is_adjusted,
    is_near,
    off_the_rounding,
)

_SAMPLE, _HEAD = 1024, 32  # elements of a tensor and of a line, by which its source is sought
_MOST_RUNS, _MOST_MISSES = 256, 8
# What exporters write for the functions that they spell out.
_OF_FORMULAS = 2, math.pi, 2 / math.pi, 2 * math.pi, 0.044715, 6, 1.702, math.log(2), math.log(10)


@dataclass(frozen=True)
class Restored:
    """The right numbers may be as far from `values` as its `doubt` says.

    Its `fate` is "plain" if the stored tensor is a rounding of its `source`, and "scaled" if only
    with factors, which are kept. An "adjusted" one was moved further, as by GPTQ. In a "wrong"
    one the elements that are off are kept, and an "unknown" one is kept whole.
    """

    values: Array
    fate: Literal["plain", "scaled", "adjusted", "wrong", "unknown"] = "plain"
    source: str = ""
    doubt: Array | None = None
    remark: str = ""


def restore(stored: Mapping[Any, Any], operands: Operands) -> dict[Any, Restored]:
    """`stored` has a function for each tensor, since they may be too large to hold at once."""
    pool = _Pool(operands)
    with np.errstate(all="ignore"):
        found = {key: pool.whole(rounded()) for key, rounded in stored.items()}
        for key in [key for key, one in found.items() if one.fate in ("wrong", "unknown")]:
            found[key] = pool.by_runs(stored[key]()) or found[key]
        # A quantizer treats its layers alike, so one that stands out is not its work.
        kinds = {
            key: one.values.squeeze().ndim > 1 for key, one in found.items() if one.values.size > 1
        }
        for is_matrix in (True, False):
            keys = [key for key, kind in kinds.items() if kind == is_matrix]
            adjusted = [key for key in keys if found[key].fate == "adjusted"]
            for key in adjusted if len(adjusted) < MOST * len(keys) else ():
                found[key] = _partly(found[key].values, stored[key](), found[key].source)
    return found


class _Pool:
    def __init__(self, operands: Operands) -> None:
        self._forms: dict[int, list[tuple[str, Array]]] = defaultdict(list)
        self._samples: dict[int, Array] = {}
        self._heads: dict[int, tuple[list[Array], Array]] = {}
        numbers = set(operands.numbers)
        for name, array in operands.tensors:
            if is_float(array.dtype) and array.size:
                few = np.unique(array.flat[:: array.size // _SAMPLE + 1])
                numbers.update(few.astype(float) if len(few) <= FEWEST else ())
                flips = {(0, 1), (array.ndim - 2, array.ndim - 1)} if array.ndim > 1 else ()
                forms = array, *(array.swapaxes(*axes) for axes in sorted(flips))
                self._forms[array.size] += [(name, form) for form in forms]
        own = np.array(sorted(n for n in numbers if n and not math.isnan(n)), np.float64)
        derived = forms_of([*own, *_OF_FORMULAS])
        self._numbers = own, np.concatenate([derived, -derived])

    def whole(self, stored: Rounded) -> Restored:
        values, near = stored.values, None
        for name, ours in self._likeliest(values) if values.size > 1 else ():
            if found := self._fit(ours, stored, name):
                return found
            is_alike = off_the_rounding(ours, stored).mean() < MOST or is_near(ours, values, MOST)
            if values.squeeze().ndim > 1 and is_alike:
                near = near or _partly(ours, stored, name)
        if not stored.is_quantized or values.size == 1:
            _, firsts, places = np.unique(values, return_index=True, return_inverse=True)
            if len(firsts) <= FEWEST and (values.size == 1 or values.size > FEWEST):
                each = [self._number(rearranged(stored, lambda a, n=n: a.flat[n])) for n in firsts]
                values, doubt = np.array(each, np.float32).T[:, places.reshape(values.shape)]
                return Restored(
                    np.asarray(values), doubt=np.asarray(doubt) if doubt.any() else None
                )
        return near or Restored(values, "unknown", doubt=_doubt_of(stored))

    def by_runs(self, stored: Rounded) -> Restored | None:
        """For a tensor that was joined from several, cut from one, or put in another order."""
        for flip in (np.asarray, np.transpose)[: 1 + (stored.values.ndim == 2)]:
            lines = rearranged(stored, lambda part, flip=flip: _as_lines(flip(part)))
            ours, is_found = self._lines_for(lines)
            if is_found.mean() >= MOST and stored.values.size >= FEWEST:
                ours, is_found = (
                    flip(np.broadcast_to(part, ours.shape).reshape(flip(stored.values).shape))
                    for part in (ours, is_found[:, None])
                )
                found = self._fit(ours, stored, "joined weights")
                if found and not is_found.all() and (doubt := _doubt_of(stored)) is not None:
                    return Restored(found.values, "unknown", found.source, doubt * ~is_found)
                return found
        return None

    def _fit(self, ours: Array, stored: Rounded, name: str) -> Restored | None:
        if not (off := off_the_rounding(ours, stored)).any():
            return Restored(ours, source=name)
        fits = []
        for factors, doubt in factors_for(ours, stored, off):
            exact = [n[np.abs(n - factors.flat[0]) <= doubt.flat[0]] for n in self._numbers]
            if factors.size == 1 and len(known := next(filter(len, exact), exact[0])) == 1:
                factors, doubt = np.asarray(known, np.float32), doubt * 0
            shown = np.unique(np.round(factors[factors != 1], 3))
            remark = f"is stored times {shown[0]:g}" if len(shown) == 1 else "is stored rescaled"
            remark += f" in {(factors != 1).sum()} of {factors.size} lines" * bool(
                (factors == 1).any()
            )
            fits.append(Restored(ours * factors, "scaled", name, np.abs(ours) * doubt, remark))
            if not off_the_rounding(fits[-1].values, stored, fits[-1].doubt).any():
                return fits[-1]
        loose = Restored(ours, "adjusted", name), *fits
        return next((fit for fit in loose if is_adjusted(fit.values, stored)), None)

    def _likeliest(self, values: Array) -> Iterator[tuple[str, Array]]:
        """The nearest of its size, and then the most alike, which may have another scale."""
        if forms := self._forms.get(values.size):
            if values.size not in self._samples:
                self._samples[values.size] = np.stack([_sample(form) for _, form in forms])
            ours, theirs = self._samples[values.size], _sample(values)
            nearest = np.abs(ours - theirs).sum(1).argmin()
            likeness = np.abs(np.nan_to_num(_standard(ours) @ _standard(theirs)))
            for name, form in (forms[n] for n in dict.fromkeys([nearest, likeness.argmax()])):
                yield name, form.reshape(values.shape).astype(np.float32, copy=False)

    def _number(self, stored: Rounded) -> tuple[float, float]:
        """With its doubt. A few digits tell little, so several of the model's may fit."""
        value = float(stored.values)
        fitting = (n[~off_the_rounding(n, stored)].astype(np.float32) for n in self._numbers)
        fits = {
            *next(filter(len, fitting), ()),
            *[value] * bool(_is_short(stored.values) and abs(value) > stored.least),
        }
        if not value or (stored.ends and value in self._numbers[0]):
            return value, 0
        if stored.ends:  # a mask's fill, and no converter cuts off infinity
            return max(filter(math.isfinite, fits), key=abs, default=value), 0
        if not fits:
            return value, 2 * float(stored.error) + min(stored.least, abs(value) / 2)
        return (max(fits) + min(fits)) / 2, (max(fits) - min(fits)) / 2

    def _lines_for(self, stored: Rounded) -> tuple[Array, Array]:
        """Each search finds where a run of lines starts, which then goes on while they fit."""
        count, length = stored.values.shape
        ours, is_found = stored.values.copy(), np.zeros(count, bool)
        sources, heads = self._lines_of(length)
        ends, window = np.cumsum([len(source) for source in sources]), -(-FEWEST // length)
        theirs = rearranged(stored, lambda part: part[:, :_HEAD])
        line = misses = 0
        for _ in range(_MOST_RUNS if len(heads) >= window else 0):
            if line >= count or misses > _MOST_MISSES:
                break
            steps = range(min(window, count - line))
            gaps = (
                heads[n : len(heads) - len(steps) + 1 + n] - theirs.values[line + n] for n in steps
            )
            start = int(np.argmin(sum(np.abs(gap).sum(1) for gap in gaps)))
            which = int(np.searchsorted(ends, start, "right"))
            run = sources[which][start - ends[which] :][: count - line]
            part = rearranged(theirs, itemgetter(slice(line, line + len(run))))
            slack = part.error * PREDICTED * stored.is_quantized  # it may be adjusted
            is_off = off_the_rounding(run[:, :_HEAD], part, slack).mean(1) > LITTLE
            taken = int(is_off.argmax()) if is_off.any() else len(run)
            taken *= taken >= min(len(steps), len(run))
            ours[line : line + taken], is_found[line : line + taken] = run[:taken], True
            line, misses = line + max(taken, 1), 0 if taken else misses + 1
        return ours, is_found

    def _lines_of(self, length: int) -> tuple[list[Array], Array]:
        if length not in self._heads:
            forms = (form for forms in self._forms.values() for _, form in forms)
            sources = [_as_lines(form) for form in forms if _line_length(form) == length]
            heads = [source[:, :_HEAD] for source in sources] or [np.zeros((0, 1))]
            self._heads[length] = (
                sources,
                np.nan_to_num(np.concatenate(heads, dtype=np.float32, casting="unsafe")),
            )
        return self._heads[length]


def _partly(ours: Array, stored: Rounded, name: str) -> Restored:
    off = off_the_rounding(ours, stored)
    remark = f"is stored with {off.sum():,} of {off.size:,} elements beyond rounding"
    return Restored(np.where(off, stored.values, ours), "wrong", name, remark=remark)


def _doubt_of(stored: Rounded) -> Array | None:
    is_exact = not stored.is_quantized and _is_short(stored.values).all()
    return None if is_exact else np.asarray(2 * stored.error)


def _is_short(values: Array) -> Array:
    """As whole numbers and simple fractions are, which no rounding has touched."""
    digits = np.frexp(values)[0] * 16
    return (digits == np.round(digits)) | ((values == np.round(values)) & (np.abs(values) <= 2048))


def _line_length(array: Array) -> int:
    """The elements of a vector are lines, and so is each filter of a convolution."""
    if array.squeeze().ndim < 2:
        return 1
    return array[0].size if array.ndim > 3 else array.shape[-1]


def _as_lines(array: Array) -> Array:
    return array.reshape(-1, _line_length(array))


def _sample(array: Array) -> Array:
    places = np.random.default_rng(0).integers(array.size, size=_SAMPLE)
    some = array.flat[places if array.size > _SAMPLE else slice(None)].astype(np.float32)
    return np.nan_to_num(some).clip(-1e4, 1e4)


def _standard(samples: Array) -> Array:
    """By their sign about the median, so that a few lines of another scale do not decide."""
    return np.sign(samples - np.median(samples, -1, keepdims=True))
