"""Inputs that take the model where no earlier input did. Only the eager model guides this."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
import torch

from harness.core.arrays import Array
from harness.model.copying import Copier
from harness.model.inputs.axes import sizes_in
from harness.model.inputs.call import Call
from harness.model.isolation import isolated
from harness.reference.generate.profile import as_numbers
from harness.reference.generate.space import Space
from harness.reference.trace import Side, Site, Trace, Tracer
from harness.reference.trials import Reference

_MOST_STEPS = 10
_OVERSHOOT = 1.2
_LARGEST = 1e9  # beyond it, a constant guards against overflow and describes no data
_FACTORS = [2.0**power for power in (1, 2, 3, 4, 6, 8, 10, 13, 16)]


class Steering:
    """`reached` is what plausible inputs have reached so far, and grows with what is yielded.
    `refused` are the sides at which the model raises: those are its own checks of its input."""

    def __init__(self, reference: Reference, space: Space, reached: Trace, runs: int) -> None:
        self._space, self._runner, self._example = space, reference.runner(), reference.model.call
        self._reached, self._runs, self._work = reached, runs, reference.behaviour.work
        self._free = {
            n: p
            for n, p in space.profiles.items()
            if p.kind in ("float", "integer") and p.example.numel()
        }
        self._given_up: set[Side] = set()
        self.refused: set[Side] = set()

    def inputs(self) -> Iterator[tuple[Call, set[Side]]]:
        """Each with the sides that it is the first to take."""
        for call in self._by_constants():
            yield from self._if_new(call)
        while not self._work.is_large and self._runs > 0 and (goals := self._goals()):
            self._given_up.add(goals[0])
            if found := self._by_gradient(*goals[0]):
                yield from self._if_new(found)
        for call in self._by_magnitude():
            yield from self._if_new(call)
        yield from self._at_thresholds()
        yield from ((call, set()) for call in self._by_rows())

    def _goals(self) -> list[Side]:
        """A large model can afford only what Python decides, and the tests that feed that."""
        missing = [
            side for side in self._reached.missing() if side not in self._given_up | self.refused
        ]
        lines = {site.place for site, _ in missing if site.kind in ("branch", "number")}
        return sorted(
            (
                (site, side)
                for site, side in missing
                if abs(site.constant or 0) <= _LARGEST
                if site.place in lines or not self._work.is_large
            ),
            key=lambda goal: goal[0].kind == "choice",
        )

    def _if_new(self, call: Call) -> Iterator[tuple[Call, set[Side]]]:
        """Just across a threshold both sides may still agree, so go some way further too."""
        tracer = self._run(call)
        if tracer and (new := tracer.trace.sides - self._reached.sides):
            yield call, new
            if any(site.kind != "choice" for site, _ in new):
                yield (
                    self._changed(
                        call, lambda name, now: now + (now - self._start(call, name)) / 2
                    ),
                    new,
                )
            self._reached.add(tracer.trace)

    def _run(self, call: Call, gradients: bool = False) -> Tracer | None:
        self._runs -= 1
        try:
            self._runner.run_traced([call], tracer := Tracer(gradients), gradients)
        except Exception:
            new = tracer.trace.sides - self._reached.sides
            self.refused |= {side for side in new if side[0].kind in ("branch", "number")}
            return None
        return tracer

    def _by_constants(self) -> Iterator[Call]:
        """An input, or a size, that reaches a constant which the model compares something with."""
        tried: set[float] = set()
        while constants := {s.constant for s, _ in self._goals() if s.constant} - tried:
            tried.add(constant := min(constants, key=abs))
            for call in self._near(constant):
                if self._runs <= 0 or all(site.constant != constant for site, _ in self._goals()):
                    break
                yield call

    def _near(self, constant: float) -> Iterator[Call]:
        for name, profile in self._free.items():
            gap = 2 if profile.kind == "integer" else abs(constant) / 8
            for target in (constant + gap, constant - gap, constant):
                yield from self._reaching(name, target)
        sizes = self._space.sizes
        for name in sizes.ranked if constant > 2 else ():
            for size in (int(constant) + 2, int(constant)):
                if moved := sizes.far(name, size):
                    yield self._space.at(moved)

    def _reaching(self, name: str, target: float) -> Iterator[Call]:
        profile = self._free[name]
        values = as_numbers(profile.example)
        edge = values.max() if target > values.max() else values.min()
        lone = values.astype(np.float64)
        lone.flat[-1] = target
        for array in (values + (target - edge), lone, np.full(values.shape, target)):
            yield self._example.with_leaves({name: profile.conform(np.asarray(array))})

    def _at_thresholds(self) -> Iterator[tuple[Call, set[Side]]]:
        """Just to either side of a branch's constant, since the file may have another."""
        sites = {site for site, _ in self._reached.sides}
        lines = {site.place for site in sites if site.kind in ("branch", "number")}
        constants = {site.constant for site in sites if site.place in lines and site.constant}
        for constant, name in product(sorted(constants), self._free):
            gap = 1 if self._free[name].kind == "integer" else abs(constant) / 512
            ways = (self._reaching(name, constant + sign * gap) for sign in (1, -1))
            for pair in zip(*ways, strict=True):
                if self._runs <= 0 or abs(constant) > _LARGEST:
                    break
                above, below = map(self._run, pair)
                if above and below and (turned := above.trace.sides ^ below.trace.sides):
                    yield from ((call, turned) for call in pair)
                    break

    def _by_gradient(self, site: Site, side: int) -> Call | None:
        """Newton's method on the element that is nearest to the wanted side."""
        call = self._example
        names = [name for name, p in self._free.items() if p.example.is_floating_point()]
        for _ in range(_MOST_STEPS if names and site.kind != "branch" else 0):
            with isolated():
                leaves = {n: call.tensors()[n].detach().clone().requires_grad_() for n in names}
                copies = {name: leaf.clone() for name, leaf in leaves.items()}
                tracer = self._run(Copier().call(call).with_leaves(copies), gradients=True)
                if tracer is None or (site, side) in tracer.trace.sides:
                    return call if tracer else None
                gaps = tracer.gaps.get(site)
                if gaps is None or not gaps.requires_grad:
                    return None
                gap = (gaps[..., side] if site.kind == "choice" else gaps * (2 * side - 1)).max()
                try:
                    slopes = torch.autograd.grad(gap, list(leaves.values()), allow_unused=True)
                except RuntimeError:
                    return None
            moves = {n: as_numbers(s) for n, s in zip(names, slopes, strict=True) if s is not None}
            if not 0 < (norm := sum(float((move**2).sum()) for move in moves.values())) < math.inf:
                return None
            length = _OVERSHOOT * max(-float(gap.detach()), 1e-3 * abs(site.constant or 1)) / norm
            if not math.isfinite(length):  # as behind a mask of -inf, which no step gets past
                return None
            call = self._changed(call, partial(self._step, moves, length, site.kind == "choice"))
        return None

    def _step(
        self, moves: dict[str, Array], length: float, stays_plausible: bool, name: str, now: Array
    ) -> Array:
        reach = self._free[name].reach if stays_plausible else _LARGEST
        return np.clip(now + length * moves[name], -reach, reach) if name in moves else now

    def _by_magnitude(self) -> Iterator[Call]:
        """For a branch with no gradient and no constant of an input, such as on a count."""
        self._given_up.clear()
        for factor in _FACTORS:
            for name, profile in self._free.items():
                values, shift = as_numbers(profile.example), factor * profile.magnitude
                for array in (values * factor, values + shift, values - shift, values / factor):
                    if self._runs <= 0 or all(site.kind != "branch" for site, _ in self._goals()):
                        return
                    yield self._example.with_leaves({name: profile.conform(np.asarray(array))})

    def _by_rows(self) -> Iterator[Call]:
        """The rows of an embedding table that no id has read, if a few inputs can hold them."""
        for name, profile in self._free.items():
            tables = (
                rows for rows in self._reached.rows.values() if len(rows) == profile.table_rows
            )
            unread = np.flatnonzero(~next(tables, np.ones(1, bool)))
            size = profile.example.numel()
            for start in (
                range(0, len(unread), size) if len(unread) <= size * self._runs / 8 else ()
            ):
                ids = np.resize(unread[start : start + size], tuple(profile.example.shape))
                yield self._example.with_leaves({name: profile.conform(ids)})

    def _changed(self, call: Call, change: Callable[[str, Array], Array]) -> Call:
        tensors = call.tensors()
        return call.with_leaves(
            {
                n: p.conform(np.asarray(change(n, as_numbers(tensors[n]))))
                for n, p in self._free.items()
            }
        )

    def _start(self, call: Call, name: str) -> Array:
        return as_numbers(self._space.at(sizes_in(self._space.model.axes, call)).tensors()[name])
