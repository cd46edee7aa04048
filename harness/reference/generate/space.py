"""The inputs that can be generated for a case: recipes, and the tensors that they stand for."""

import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

import numpy as np
import torch
from hypothesis import strategies as st

from harness.core.errors import UsageError, summarise
from harness.model.inputs.axes import Sizes, allows
from harness.model.inputs.call import Call
from harness.reference.generate.drawing import choices, draw_choices, draw_many
from harness.reference.generate.patterns import FOR_ROUNDING, GIVEN, LIKE, Sampler, patterns_for
from harness.reference.generate.profile import Profile, as_numbers, profiles_of
from harness.reference.generate.sizes import SizeChoices
from harness.reference.resize import resize
from harness.reference.trials import Reference

T = TypeVar("T")

_ALONE, _GROUPS = 8, 3  # inputs that are varied one at a time, and groups of each kind beyond them
_BATCH = 64
_LONG_SEQUENCE = 4  # times the usual number of calls, so that a ring buffer wraps around


@dataclass(frozen=True)
class InputSpec:
    """One call: its sizes, and a pattern for each input that is not as given."""

    sizes: Sizes
    patterns: Mapping[str, str] = field(default_factory=dict)
    seed: int = 0


Plan = tuple[InputSpec, ...]


class Space:
    """`calls` is the length of a sequence. The axes in `pinned` keep the example's size."""

    def __init__(
        self,
        reference: Reference,
        calls: int = 1,
        pinned: Collection[str] = (),
        spans: Collection[int] = (),
    ) -> None:
        self.model, self._seed, self._calls = reference.model, reference.seed, calls
        self.profiles, self._contract = profiles_of(reference), reference.contract
        self.has_pictures = {found.is_picture for found in self.profiles.values()} == {True}
        self.sizes = SizeChoices(reference, pinned, spans, self.has_pictures)
        self._is_large = reference.behaviour.work.is_large
        self._for_values = self._lean_sizes() if self._is_large else self.sizes.usual
        self._patterns = {name: patterns_for(found) for name, found in self.profiles.items()}
        self._refused: set[tuple[str, str]] = set()
        self._pools: dict[str, list[Any]] = {}
        self._choice_count = len(self.sizes.ranked) + len(self._patterns) + 2
        self.sweep = self._sweep()

    def plans(self) -> Iterator[Plan]:
        """The sweep with a drawn plan after every third, then drawn plans without end."""
        drawn = self._drawn()
        for number, plan in enumerate(self.sweep, 1):
            yield plan
            if number % 3 == 0 and number > 9:
                yield next(drawn)
        yield from drawn

    def tells_of_rounding(self, plan: Plan) -> bool:
        """The least size and a large one, and values that may leave a range."""
        sizes, patterns = plan[0].sizes.items(), plan[0].patterns.values()
        ranks = [
            self.sizes.ranked.get(n, {}).get(size, 0)
            for n, size in sizes
            if size not in (self.sizes.usual[n], self._for_values[n])
        ]
        return max(ranks, default=0) <= 1 and {*patterns} <= FOR_ROUNDING

    def note_refusal(self, plan: Plan) -> None:
        """A pattern that the model refuses on its own would only waste the mixed plans too."""
        if len(plan[0].patterns) == 1 and plan[0].sizes == self._for_values:
            self._refused.update(plan[0].patterns.items())

    def recipes(self, extreme: bool) -> st.SearchStrategy[InputSpec]:
        return choices(self._choice_count).map(lambda drawn: self._recipe(iter(drawn), extreme))

    def render(self, recipe: InputSpec, drawn: Mapping[str, Sequence[Any]] | None = None) -> Call:
        """`drawn` has values from the user's strategies. By default they are drawn by the seed."""
        picks, sizes = {}, dict(recipe.sizes)
        for name, profile in self.profiles.items():
            if profile.kind == "drawn":
                picks[name] = drawn[name] if drawn else self._pool(profile)
                choice = picks[name][recipe.seed % len(picks[name])]
                if np.ndim(choice):
                    sizes |= self._sizes_of(profile, tuple(np.shape(choice)))
        call = self.at(sizes)
        tensors = {}
        for name, base in call.tensors().items():
            profile, pattern = self.profiles[name], recipe.patterns.get(name, GIVEN)
            if len(recipe.patterns) > 1 and (name, pattern) in self._refused:
                pattern = GIVEN if (name, LIKE) in self._refused else LIKE
            if pattern == GIVEN and name not in picks:
                continue
            rng = np.random.default_rng([self._seed, recipe.seed, zlib.crc32(name.encode())])
            if name in picks:
                tensors[name] = _from_strategy(picks[name], recipe.seed, base, rng)
            else:
                shape = (*base.shape, 2) if base.is_complex() else tuple(base.shape)
                array = self._patterns[name][pattern].draw(Sampler(profile, shape, rng))
                tensors[name] = profile.conform(np.asarray(array, _carrier(profile)))
        return self._contract.met(call.with_leaves(tensors), lambda: call)

    def at(self, sizes: Sizes) -> Call:
        """The example, stretched to these sizes."""
        changed = {name: size for name, size in sizes.items() if size != self.sizes.usual[name]}
        if not changed:
            return self.model.call
        call = self._contract.met(resize(self.model.call, self.model.axes, changed, self._seed))
        # Blending would unsort what was sorted.
        return call.with_leaves(
            {
                name: profile.conform(as_numbers(tensor))
                for name, tensor in call.tensors().items()
                if (profile := self.profiles[name]).order and tensor is not profile.example
            }
        )

    def why_extreme(self, calls: Sequence[Call]) -> str | None:
        reasons = (
            self.profiles[name].why_extreme(tensor)
            for call in calls
            for name, tensor in call.tensors().items()
        )
        return next(filter(None, reasons), None)

    def _lean_sizes(self) -> Sizes:
        profiles = self.profiles.values()
        if all(p.kind == "float" and p.example.dim() > 2 for p in profiles):
            return self.sizes.lean()
        return self.sizes.few_tokens([p.name for p in profiles if p.table_rows])

    def _sweep(self) -> list[Plan]:
        """Each size, and each pattern on one input at a time and on all, most telling first."""
        ranked: list[tuple[float, Sizes, dict[str, str]]] = []
        usual, tables = self.sizes.usual, {n: t for n, t in self._patterns.items() if t}
        for index, (name, ranks) in enumerate(self.sizes.ranked.items()):
            for size, rank in ranks.items():
                ranked.append((rank + index / 4, self.sizes.alone(name, size), {}))
        for size in (1, 2, 3) if len(self.sizes.ranked) > 1 else ():
            ranked.append((size + 1, self._affordable(dict.fromkeys(self.sizes.ranked, size)), {}))
        small, groups = self._for_values, dict[object, list[str]]()
        for index, (name, table) in enumerate(tables.items()):
            # Or the work would grow with the square of their number.
            groups.setdefault(name if index < _ALONE else (*table, index % _GROUPS), []).append(
                name
            )
        for index, names in enumerate(groups.values()):
            patterns_of = tables[names[0]].items()
            ranked += [(p.rank + index / 4, small, dict.fromkeys(names, k)) for k, p in patterns_of]
        if len(tables) > 1:
            every = {key: p.rank for table in tables.values() for key, p in table.items()}
            for key, rank in every.items():
                together = {name: key if key in table else LIKE for name, table in tables.items()}
                ranked.append((rank + 0.9, small, together))
        ranked.sort(key=lambda item: item[0])
        plans = [
            tuple(InputSpec(sizes, patterns, 100 * number + call) for call in range(self._calls))
            for number, (_, sizes, patterns) in enumerate(ranked)
        ]
        if self._calls > 1:
            like = dict.fromkeys(tables, LIKE)
            plans.insert(
                1, tuple(InputSpec(usual, like, n) for n in range(self._calls * _LONG_SEQUENCE))
            )
        return plans

    def _drawn(self) -> Iterator[Plan]:
        length = self._choice_count * self._calls
        for batch in count():
            for number, drawn in enumerate(
                draw_choices(length, _BATCH, self._seed * 2**20 + batch)
            ):
                # One extreme input makes the whole call extreme, so most plans have none.
                picks, extreme = iter(drawn), number % 4 == 3
                yield tuple(self._recipe(picks, extreme) for _ in range(self._calls))

    def _recipe(self, picks: Iterator[int], extreme: bool) -> InputSpec:
        def pick(options: Sequence[T]) -> T:
            return options[next(picks) % len(options)]

        sizes = {name: pick(self.sizes.moderate(name, extreme)) for name in self.sizes.ranked}
        patterns = {
            name: pick([GIVEN, *(key for key, p in table.items() if extreme or not p.is_extreme)])
            for name, table in self._patterns.items()
        }
        if self._is_large:  # the sweep has had the greater sizes
            sizes = {name: min(size, self.sizes.usual[name] + 1) for name, size in sizes.items()}
        return InputSpec(self._affordable(sizes), patterns, next(picks) * 256 + next(picks))

    def _affordable(self, wanted: Sizes) -> Sizes:
        sizes = self.sizes.usual
        for name, size in wanted.items():
            moved = self.sizes.moved(name, size, sizes)
            if moved and self.sizes.is_affordable(moved) and (all(moved.values()) or not size):
                sizes = moved
        return sizes

    def _pool(self, profile: Profile) -> list[Any]:
        if profile.name not in self._pools:
            try:
                self._pools[profile.name] = draw_many(profile.strategy, 2 * _BATCH + 1, self._seed)
            except Exception as error:
                raise UsageError(
                    f"{self.model.case.name}: the strategy for {profile.name} failed: "
                    f"{summarise(error)}"
                ) from error
        return self._pools[profile.name]

    def _sizes_of(self, profile: Profile, shape: tuple[int, ...]) -> Sizes:
        """The sizes that a tensor from the user's strategy sets for the other inputs."""
        wanted = list(profile.example.shape)
        sizes: Sizes = {}
        for axis in self.model.axes if len(shape) == len(wanted) else ():
            if axis.input == profile.name:
                size = sizes.setdefault(axis.symbol, (shape[axis.index] - axis.offset) // axis.step)
                wanted[axis.index] = axis.size_at(size) if allows(axis, size) else -1
        if tuple(wanted) != shape:
            raise UsageError(
                f"{self.model.case.name}: the strategy for {profile.name} gave shape "
                f"{list(shape)}. The example has {list(profile.example.shape)}, and only its "
                "dynamic axes may differ, within their bounds."
            )
        return sizes


def _carrier(profile: Profile) -> type:
    example = profile.example
    return np.float64 if example.is_floating_point() or example.is_complex() else np.int64


def _from_strategy(
    values: Sequence[Any], seed: int, base: torch.Tensor, rng: np.random.Generator
) -> torch.Tensor:
    """A strategy gives whole tensors, or elements."""
    choice = values[seed % len(values)]
    if not np.ndim(choice):
        few = rng.choice(len(values), rng.choice([1, 3, len(values), len(values)]))
        choice = np.asarray([np.asarray(values[index]) for index in few])
        choice = np.asarray(rng.choice(choice, tuple(base.shape)))
    try:
        tensor = choice if torch.is_tensor(choice) else torch.from_numpy(np.array(choice))
    except (TypeError, ValueError):
        raise UsageError(
            f"A strategy in domains must give numbers, arrays or tensors, not {values[0]!r}."
        ) from None
    return tensor.detach().to(base.device, base.dtype, copy=True)
