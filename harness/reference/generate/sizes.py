"""The sizes to try for each dynamic axis."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import product

import numpy as np

from harness.model.inputs.axes import Sizes, allows, sizes_in
from harness.reference.resize import resize
from harness.reference.runs import work_of
from harness.reference.trials import Reference

_AFFORDABLE = 2 * 10**8  # elements written by a call whose cost grows with the square of a size
_FOR_A_SPAN = 2 * 10**9  # and by the one call past a window, or past where half stops counting
_OPERATOR_COST, _INPUT_COST = 2000, 4
UNBOUNDED = 2**31  # and above: what torch writes for no bound
_MODERATE, _LONG_SIDE, _FEW_TOKENS = 40, 128, 8
_NEAR = 64  # how far a size is moved to meet the contract
_LONGEST, _MOST_CONSTANTS = 2**20, 3
_BOUNDARY_GROWTH = 8  # a known boundary is worth this much more than a guess


class SizeChoices:
    """`ranked` has the sizes of each axis with their ranks; a lower one is tried earlier.
    `spans` are lengths to go past if the model counts positions, besides its own."""

    def __init__(
        self,
        reference: Reference,
        pinned: Collection[str],
        spans: Collection[int],
        has_pictures: bool,
    ) -> None:
        self._reference, self._axes = reference, reference.model.axes
        self.usual = sizes_in(self._axes, reference.model.call)
        work = reference.behaviour.work
        elements = reference.model.call.numel()
        least = 1.25 if has_pictures else 2.5  # each of a picture's axes costs as much again
        self._growth = max(least, math.sqrt(_AFFORDABLE / max(work.elements_written, elements, 1)))
        # The second sizes show which axes the model ties together, and in what steps they move.
        self._groups = {name: t.sizes for t in reference.resized[::-1] for name in t.sizes}
        self._pinned = pinned
        self.out_of_reach: list[str] = []
        free = [name for name in self.usual if name not in pinned]
        boundaries = reference.boundaries if free else {}
        self.ranked = {name: self._choices(name, boundaries.get(name, [])) for name in free}
        # Sizes that matter and are beyond those: each is tried once, with the other axes small.
        self.distant: list[Sizes] = []
        for name in free:
            bounds = {a.high for a in self._axes if a.symbol == name and a.high < UNBOUNDED}
            hints = *bounds, *self._table_ends(name), *self._past_constants(name)
            for size in sorted(
                {self._nearest(name, n) for n in (*boundaries.get(name, []), *hints)}
            ):
                if (
                    size in self.ranked[name]
                    or size == self.usual[name]
                    or not self.moved(name, size)
                ):
                    continue
                if sizes := self.far(name, size):
                    self.distant.append(sizes)
                elif size in boundaries.get(name, []):
                    self.out_of_reach.append(f"{name}={size}")
        self.past_spans: list[Sizes] = []
        counted = [name for name in free if self._is_counted(name)]
        for name, span in product(
            counted, sorted({*spans, *reference.trace.spans})[-_MOST_CONSTANTS:]
        ):
            # Just past it, one position in thousands differs.
            size = min(
                [
                    span + span // 4,
                    *(a.high for a in self._axes if a.symbol == name),
                    *self._table_ends(name),
                ]
            )
            size = self._nearest(name, size)
            if max(self.usual[name], *self.ranked[name], span) < size <= _LONGEST:
                if sizes := self.far(name, size, _FOR_A_SPAN):
                    self.past_spans.append(sizes)
                elif span not in spans:
                    self.out_of_reach.append(f"{name}={span}")
        self.distant[:0] = self.past_spans

    def lean(self) -> Sizes:
        """Small sizes at which the model still runs the example's code: one row, and half of each
        long side if it takes that."""
        reference = self._reference
        halved = one_row = self._one_row(self.usual)
        for name, size in self.usual.items():
            if size >= _LONG_SIDE and not reference.behaviour.work.follows_values:
                halved = self._lowered(name, self._nearest(name, size // 2), halved)
        return self._first_like_the_example(halved, one_row)

    def few_tokens(self, ids: Collection[str]) -> Sizes:
        """Likewise for these inputs. The rows stay, since a mask's patterns need several."""
        sizes = self.usual
        for axis in self._axes:
            if axis.input in ids and axis.index == 1 and sizes[axis.symbol] > _FEW_TOKENS:
                sizes = self._lowered(axis.symbol, self._nearest(axis.symbol, _FEW_TOKENS), sizes)
        return self._first_like_the_example(sizes)

    def alone(self, name: str, size: int) -> Sizes:
        """One axis moved. A large model goes to a remote boundary with one row."""
        sizes = self.moved(name, size) or self.usual
        is_remote = size > max(self.usual[name], 2) * self._growth
        if is_remote and self._reference.behaviour.work.is_large:
            return self._one_row(sizes) | {n: s for n, s in sizes.items() if s != self.usual[n]}
        return sizes

    def _one_row(self, sizes: Sizes) -> Sizes:
        tensors = self._reference.model.call.tensors()
        for axis in self._axes:
            # With three axes, the first may be time.
            if axis.index == 0 and (tensors[axis.input].dim() > 3 or "batch" in axis.symbol):
                sizes = self._lowered(axis.symbol, 1, sizes)
        return sizes

    def _first_like_the_example(self, *choices: Sizes) -> Sizes:
        usual = self._reference.behaviour.work.operators
        return next(
            (s for s in choices if s == self.usual or self._reference.operators_at(s) == usual),
            self.usual,
        )

    def _lowered(self, name: str, size: int, sizes: Sizes) -> Sizes:
        boundaries = self._reference.boundaries.get(name, []) if name in self.ranked else [size]
        is_across = any(size <= boundary <= sizes[name] for boundary in boundaries)
        return sizes if is_across else self.moved(name, size, sizes) or sizes

    def _is_counted(self, name: str) -> bool:
        """The second size tells it from another axis of the same size."""
        traces = (t.trace for t in self._reference.resized if name in t.sizes and t.trace)
        return any(trace.counted - self._reference.trace.counted for trace in traces)

    def far(self, name: str, size: int, most: int | None = None) -> Sizes | None:
        """This axis at `size` and the others small, if a call is then affordable."""
        sizes = self.usual
        for other in self.ranked.keys() - self._groups.get(name, {name: 0}).keys():
            smaller = self.moved(other, min(sizes[other], 1 if most else 2), sizes)
            sizes = smaller if smaller and all(smaller.values()) else sizes
        if (moved := self.moved(name, size, sizes)) is None or size <= self.usual[name]:
            return moved
        if self._reference.behaviour.work.is_large and not most:
            return moved if size <= self.usual[name] * self._growth else None
        return moved if self._cost(name, size, sizes) <= (most or _AFFORDABLE / 4) else None

    def is_distant(self, sizes: Sizes) -> bool:
        reach = self._growth * _BOUNDARY_GROWTH
        return any(size > max(self.usual[name], 2) * reach for name, size in sizes.items())

    def _cost(self, name: str, size: int, sizes: Sizes) -> float:
        """In elements written, from a parabola through the cost at three modest sizes."""
        model, costs = self._reference.model, {}
        for probe in (min(self.usual[name] + step, size) for step in (0, 32, 64)):
            if moved := self.moved(name, probe, sizes):
                with suppress(Exception):
                    call = resize(model.call, self._axes, moved, 0)
                    work = work_of(self._reference.runner(), call)
                    costs[probe] = work.elements_written + _OPERATOR_COST * work.operators
                    costs[probe] += _INPUT_COST * call.numel()
        if len(costs) < 3:
            return min(
                (cost * (size / max(at, 1)) ** 2 for at, cost in costs.items()), default=math.inf
            )
        return float(np.polyval(np.polyfit([*costs], [*costs.values()], 2).clip(0), size))

    def _past_constants(self, name: str) -> list[int]:
        """For a branch that leaves no size guard, as in a model that needs real tensors."""
        reference, longest = self._reference, max(self.ranked[name], default=0)
        guarded = reference.boundaries.get(name, [])
        lengths = (
            int(n) for n in reference.trace.lengths if longest <= n <= _LONGEST and n % 1 == 0
        )
        unknown = sorted(n + 1 for n in lengths if n not in guarded)
        return [] if reference.behaviour.work.is_large else unknown[:_MOST_CONSTANTS]

    def _table_ends(self, name: str) -> set[int]:
        """The length of each table of which a longer input reads further rows, as of positions."""
        reference = self._reference
        longer = next((t.trace for t in reference.resized if name in t.sizes and t.trace), None)
        return {
            len(rows)
            for weight, rows in (longer.rows if longer else {}).items()
            if (fewer := reference.trace.rows.get(weight)) is not None
            if self.usual[name] <= fewer.sum() < rows.sum() == np.argmin(rows)
        }

    def moved(self, name: str, size: int, sizes: Sizes | None = None) -> Sizes | None:
        """`sizes` with this axis at `size`, and those tied to it moved as far."""
        sizes = sizes or self.usual
        group = self._groups.get(name, [name])
        moved = sizes | {other: sizes[other] + size - sizes[name] for other in group}
        is_allowed = all(allows(a, moved[a.symbol]) for a in self._axes if a.symbol in group)
        is_free = is_allowed and not any(other in self._pinned for other in group)
        return moved if is_free and self._reference.contract.allows(moved) else None

    def _nearest(self, name: str, size: int) -> int:
        """That the contract allows, and the larger of two."""
        steps = range(_NEAR + 1 if self._reference.contract.terms else 0)
        near = (size + sign * step for step in steps for sign in (1, -1))
        return next((n for n in near if n >= min(size, 1) and self.moved(name, n)), size)

    def moderate(self, name: str, extreme: bool) -> list[int]:
        """For mixing with other sizes and values. A long sum of equal values drifts harmlessly."""
        usual = self.usual[name]
        sizes = [size for size in self.ranked[name] if size <= max(2 * usual + 1, _MODERATE)]
        return [usual, *sorted(size for size in sizes if size or extreme)][:64]

    def is_affordable(self, sizes: Sizes) -> bool:
        growth = math.prod(max(size, 1) / max(self.usual[name], 1) for name, size in sizes.items())
        return growth <= min(self._growth, 64)

    def _choices(self, name: str, boundaries: list[int]) -> dict[int, float]:
        usual = self.usual[name]
        most = max(usual, 2) * self._growth
        choices: dict[int, float] = {}
        for index, size in enumerate(boundaries):
            if size <= most * _BOUNDARY_GROWTH:
                choices[self._nearest(name, size)] = index / 2
        for rank, size in self._guesses(name, int(most)):
            if size <= most:
                choices.setdefault(self._nearest(name, size), rank)
        return {s: rank for s, rank in choices.items() if s != usual and self.moved(name, s)}

    def _guesses(self, name: str, most: int) -> Iterator[tuple[float, int]]:
        usual = self.usual[name]
        step = abs(self._groups.get(name, self.usual)[name] - usual)
        step = step if step > 4 else 1

        def near(size: int) -> int:
            return usual + (size - usual) // step * step

        yield from ((0, 1), (1, near(min(most, max(8 * usual + 3, 67)))), (2, 2), (2, usual + 1))
        yield from ((3, usual - 1), (3, 0), (4, near(2 * usual + 1)), (4, 2 * usual))
        yield from ((5, size) for size in (3, 4, 5, 6, 7, 8, 17, 32, usual // 2, usual + step))
        yield from ((5, size) for size in self.usual.values())
        yield from ((6, near(size)) for size in (131, 259, 1031))
        for axis in self._axes:
            if axis.symbol == name:
                yield from ((2, max(axis.low, 1)), (2, axis.high))
