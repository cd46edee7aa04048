"""Outputs that are a set of rows, as a detector's boxes, labels and scores are."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from harness.core.arrays import Array, is_float
from harness.core.schema import Key
from harness.verdict.constants import COARSE, JITTERS, SAME
from harness.verdict.expected import Expected

Values = Mapping[Key, Array]
Step = Mapping[Key, Expected]

_MOST_ROWS, _MOST_COLUMNS = 4096, 16  # pairing takes time by their square and product


@dataclass
class Aligned:
    """`values` are in PyTorch's order, and `step` ignores the rows that only PyTorch has."""

    step: dict[Key, Expected]
    values: dict[Key, Array]
    excused: int = 0
    reordered: list[Key] = field(default_factory=list)


def align(step: Step, values: Values, other_runs: Callable[[], Iterable[Values]]) -> Aligned:
    """A row that one side lacks is excused if PyTorch's `other_runs` lack it, or have it, too."""
    aligned = Aligned(dict(step), dict(values))
    for key in _batches(step, values):
        _align_items(aligned, key, cache(lambda: [*other_runs()]))
    for keys in _sets(step, values):
        ours, theirs = {k: step[k].value for k in keys}, {k: values[k] for k in keys}
        places = _pair(ours, theirs, ours)
        lost, spare = places < 0, ~np.isin(np.arange(_count(theirs)), places)
        apart = int(lost.sum() + spare.sum())
        if apart:
            lost, spare = _unexcused(ours, theirs, lost, spare, other_runs())
        if lost.sum() != spare.sum():
            continue  # the comparison reports the lengths
        is_reordered = _breaks_the_ranking(ours, places)
        if is_reordered and sum(value.size for value in ours.values()) == _count(ours):
            continue  # bare sorted values, of which the order is the result
        aligned.excused += apart - 2 * int(lost.sum())
        aligned.reordered += keys[:1] * is_reordered
        nearest = _pair(_rows(ours, lost), _rows(theirs, spare), ours, np.inf)
        places[lost] = np.flatnonzero(spare)[nearest]
        for key in keys:
            aligned.values[key] = _in_order(ours[key], theirs[key], places)
            aligned.step[key] = _ignoring(step[key], places < 0)
    return aligned


def _align_items(aligned: Aligned, key: Key, other_runs: Callable[[], Iterable[Values]]) -> None:
    """Rows that stay unequal in number are paired with the filling, which may be a rounded file's
    near ties."""
    expected, values = aligned.step[key], aligned.values[key].copy()
    ignored = np.zeros(values.shape[:2], bool)
    for number, (ours, theirs) in enumerate(zip(expected.value, values, strict=True)):

        def items(number: int = number) -> Iterator[Values]:
            found = (run[key][number] for run in other_runs() if key in run)
            return ({key: rows[: _filled(rows)]} for rows in found)

        counts = _filled(ours), _filled(theirs)
        for (mine, other), runs in ((counts, items), ([max(counts)] * 2, list)):
            step = {key: Expected(ours[:mine], np.zeros(()), is_row_set=True)}
            item = align(step, {key: theirs[:other]}, runs)
            if len(item.values[key]) == mine:
                break
        theirs[:mine], theirs[mine:] = item.values[key].copy(), 0
        if (left_out := item.step[key].ignored) is not None:
            ignored[number, :mine] = left_out[:, 0]
        aligned.excused += item.excused
        aligned.reordered += item.reordered
    aligned.values[key], aligned.step[key] = values, _ignoring(expected, ignored)


def _filled(rows: Array) -> int:
    return int(np.flatnonzero(rows.any(1)).max(initial=-1)) + 1


def _batches(step: Step, values: Values) -> list[Key]:
    alike = (key for key in step if np.shape(values.get(key, 0)) == step[key].value.shape)
    return [key for key in alike if step[key].is_batch_of_sets and step[key].value.ndim == 3]


def _unexcused(
    ours: Values, theirs: Values, lost: Array, spare: Array, runs: Iterable[Values]
) -> tuple[Array, Array]:
    """Equals have more orders than a few runs show. So a row with the score of one that wavers is
    excused too, as long as such rows are no more than those that waver."""
    wavering = np.zeros(len(lost), bool)
    for run in (run for run in runs if _is_like(ours, run)):
        wavering |= _pair(ours, run, ours) < 0
        lost, spare = lost & ~wavering, spare & (_pair(theirs, run, ours) < 0)
        left = lost & ~_ties(ours, wavering, ours), spare & ~_ties(ours, wavering, theirs)
        if max(lost.sum(), spare.sum()) <= wavering.sum() and not any(map(np.any, left)):
            return left
    return lost, spare


def as_noise(step: Step, values: Values) -> Values:
    """Another run of PyTorch. A row that it lacks says nothing of how exact the others are."""
    ordered = dict(values)
    for key in _batches(step, values):
        ordered[key] = step[key].value.astype(values[key].dtype)
        for ours, theirs in zip(ordered[key], values[key], strict=True):
            own, other = ({key: rows[: _filled(rows)]} for rows in (ours, theirs))
            # Where scores saturate, another run has other rows. Those that both have stand for all.
            places, mine = _pair(own, other, own, COARSE), own[key]
            paired = _in_order(mine, other[key], places)
            mine[:] = paired + np.abs(paired - mine).max(0, initial=0) * (places < 0)[:, None]
    for keys in _sets(step, values):
        ours = {key: step[key].value for key in keys}
        places = _pair(ours, values, ours)
        ordered |= {key: _in_order(ours[key], values[key], places) for key in keys}
    return ordered


def _sets(step: Step, values: Values) -> Iterator[list[Key]]:
    """The outputs of one container that have equally many rows describe the same things."""
    sets: dict[object, list[Key]] = {}
    for key, expected in step.items():
        is_one_set = expected.is_row_set and not expected.is_batch_of_sets
        if is_one_set and key in values and expected.value.ndim:
            sets.setdefault((key.source.rpartition(".")[0], len(expected.value)), []).append(key)
    return (keys for keys in sets.values() if _is_like({k: step[k].value for k in keys}, values))


def _is_like(ours: Values, other: Values) -> bool:
    shapes = [np.shape(other.get(key, 0)) for key in ours]
    fits = all(s and s[1:] == v.shape[1:] for s, v in zip(shapes, ours.values(), strict=True))
    return fits and len({s[0] for s in shapes}) == 1 and shapes[0][0] * _count(ours) < _MOST_ROWS**2


def _count(rows: Values) -> int:
    return len(next(iter(rows.values())))


def _rows(values: Values, mask: Array) -> Values:
    return {key: value[mask] for key, value in values.items()}


def _columns(value: Array) -> Array:
    flat = value.reshape(len(value), int(np.prod(value.shape[1:])))
    first, rest = np.split(flat, [_MOST_COLUMNS // 2], 1)  # a box and its score come first
    some = np.hstack([first, rest[:, :: max(-(-rest.shape[1] // (_MOST_COLUMNS // 2)), 1)]])
    return np.nan_to_num(some.astype(np.float32)).T


def _pair(left: Values, right: Values, usual: Values, within: float = SAME) -> Array:
    """For each row on the left its place on the right, or -1. The nearest are paired first."""
    distance = np.zeros((_count(left), len(right[next(iter(left))])), np.float32)
    for key, value in usual.items():
        for a, b, c in zip(*map(_columns, (left[key], right[key], value)), strict=True):
            scale = np.abs(c).max(initial=0) if is_float(value.dtype) else 1
            with np.errstate(over="ignore"):
                np.maximum(distance, np.abs(a[:, None] - b) / (scale or 1), out=distance)
    rows, columns = np.nonzero(distance <= within)
    places, taken = np.full(len(distance), -1), set()
    for n in np.lexsort((np.abs(rows - columns), distance[rows, columns])):
        if places[rows[n]] < 0 and columns[n] not in taken:
            places[rows[n]] = columns[n]
            taken.add(columns[n])
    return places


def _ties(ours: Values, chosen: Array, other: Values) -> Array:
    """The rows of `other` that have the score of a `chosen` row of ours. Scores fall, unless they
    are all the same, as when a sigmoid saturates."""
    keys = [key for key, value in ours.items() if is_float(value.dtype) and len(value) > 1]
    pairs = (pair for k in keys for pair in zip(_columns(ours[k]), _columns(other[k]), strict=True))
    falling = [(score, theirs) for score, theirs in pairs if (np.diff(score) <= 0).all()]
    for score, theirs in sorted(falling, key=lambda pair: pair[0][0] == pair[0][-1]):
        return np.isclose(theirs[:, None], score[chosen], max(JITTERS), 0).any(axis=1)
    return np.zeros(_count(other), bool)


def _in_order(ours: Array, theirs: Array, places: Array) -> Array:
    ordered = ours.astype(theirs.dtype)
    ordered[places >= 0] = theirs[places[places >= 0]]
    return ordered


def _ignoring(expected: Expected, rows: Array) -> Expected:
    if not rows.any():
        return expected
    mask = np.zeros(expected.value.shape, bool)
    mask[rows] = True
    return replace(expected, ignored=mask if expected.ignored is None else mask | expected.ignored)


def _breaks_the_ranking(ours: Values, places: Array) -> bool:
    """Whether PyTorch's rows are ranked by some score, and the file's clearly are not. The score
    is a float that falls, or else whatever falls or rises."""
    order = np.flatnonzero(places >= 0)[np.argsort(places[places >= 0])]
    floats = [c for value in ours.values() if is_float(value.dtype) for c in _columns(value)]
    either_way = [sign * c for value in ours.values() for c in _columns(value) for sign in (1, -1)]
    falling = [[c for c in group if (np.diff(c) <= 0).all()] for group in (floats, either_way)]
    return len(order) > 1 and any(
        (np.diff(score[order]) > SAME * np.abs(score).max()).any()
        for score in falling[0] or falling[1]
    )
