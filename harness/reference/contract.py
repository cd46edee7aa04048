"""The inputs that a file is promised to serve, and the nearest of them to any other."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch

from harness.core.errors import UsageError, summarise, unknown
from harness.core.rules import BATCH, PADDINGS, SIDES, SizeRule, in_words
from harness.model.copying import Copier
from harness.model.inputs.axes import Sizes, sizes_in
from harness.model.inputs.call import Call
from harness.model.isolation import isolated
from harness.model.loading import Model
from harness.reference.masks import padded, padding_masks
from harness.reference.resize import resize

_Place = tuple[str, int]  # an input, and one of its axes


class Contract:
    """Raises UsageError for a rule that has nothing to apply to."""

    def __init__(self, model: Model) -> None:
        self._model, rules = model, model.case.valid
        self._sides = [rule for rule in rules if isinstance(rule, str)]
        self._functions = [rule for rule in rules if callable(rule)]
        self._sizes = {rule: self._places(rule) for rule in rules if isinstance(rule, SizeRule)}
        self._masks = padding_masks(model.call) if self._sides or self._functions else {}
        if self._sides and not self._masks:
            raise self._refusal(f"{self._sides[0]} needs a mask among the inputs, and none is one.")
        self.terms = tuple(map(in_words, rules))

    def check(self, call: Call, label: str) -> None:
        """For a real input."""
        try:
            broken = self._broken_by(call)
        except Exception as error:
            raise self._refusal(f"it fails on {label}: {summarise(error)}") from error
        if broken:
            raise self._refusal(f"{broken} does not hold for {label} ({call.describe()}).")

    def holds(self, call: Call) -> bool:
        with suppress(Exception):  # a function need not provide for an empty tensor
            return not self._broken_by(call)
        return False

    def allows(self, sizes: Sizes) -> bool:
        model = self._model
        if not (self._sizes or self._functions):
            return True
        if self._functions and not self._reads_only_sizes:
            return self.holds(self.met(resize(model.call, model.axes, sizes, 0)))
        return self.holds(self._stand_in(sizes))

    def fixes(self, symbol: str) -> bool:
        """Whether it leaves this axis no size near the example's."""
        size = sizes_in(self._model.axes, self._model.call)[symbol]
        others = {*range(max(size - 2, 1), size + 3), 2 * size} - {size}
        return not any(self.allows({symbol: other}) for other in others)

    def met(self, call: Call, plain: Callable[[], Call] | None = None) -> Call:
        """`call`, or the least change of its values that is valid. `plain` gives usual ones."""
        if not (self._sides or self._functions):
            return call
        return next(filter(self.holds, self._changes(call, plain)), call)

    def _changes(self, call: Call, plain: Callable[[], Call] | None) -> Iterator[Call]:
        yield call
        tensors = call.tensors()
        for side in PADDINGS:
            yield call.with_leaves({n: padded(tensors[n], s, side) for n, s in self._masks.items()})
        if plain:
            usual = plain()
            yield from (call.with_leaves({name: t}) for name, t in usual.tensors().items())
            yield from self._changes(usual, None)

    def _broken_by(self, call: Call) -> str | None:
        tensors = call.tensors() if self.terms else {}
        for rule, places in self._sizes.items():
            if not all(rule.allows(tensors[name].shape[index]) for name, index in places):
                return str(rule)
        for side in self._sides:
            for name, states in self._masks.items():
                if not (tensors[name] == states[0]).equal(
                    padded(tensors[name], states, side) == states[0]
                ):
                    return side
        for function in self._functions:
            with isolated():
                if not torch.as_tensor(function(Copier().call(call).arguments)).all():
                    return in_words(function)
        return None

    @cached_property
    def _reads_only_sizes(self) -> bool:
        return self.holds(self._stand_in({}))

    def _stand_in(self, sizes: Sizes) -> Call:
        """Inputs of one value, which take no memory at any size."""

        def filled(name: str, leaf: Any) -> Any:
            if not torch.is_tensor(leaf):
                return leaf
            shape = [*leaf.shape]
            for axis in self._model.axes:
                if axis.input == name and axis.symbol in sizes:
                    shape[axis.index] = axis.size_at(sizes[axis.symbol])
            first = leaf.flatten()[0].item() if leaf.numel() else 0
            value = self._masks[name][0] if name in self._masks else first
            return torch.full((), value, dtype=leaf.dtype, device=leaf.device).expand(shape)

        return self._model.call.map(filled)

    def _places(self, rule: SizeRule) -> list[_Place]:
        axes, tensors, word = self._model.axes, self._model.call.tensors(), rule.axis.lower()
        places = [(a.input, a.index) for a in axes if a.symbol == rule.axis]
        places = places or [(a.input, a.index) for a in axes if a.symbol.lower() == word]
        if not places and word == BATCH:
            places = [(name, 0) for name, tensor in tensors.items() if tensor.dim()][:1]
        if not places and word == SIDES:
            pictures = {name: t.dim() for name, t in tensors.items() if t.dim() >= 4}
            places = [(a.input, a.index) for a in axes if a.index and a.input in pictures]
            places = places or [(n, i) for n, rank in pictures.items() for i in range(2, rank)]
        if not places:
            names = dict.fromkeys([*(axis.symbol for axis in axes), BATCH])
            raise self._refusal(str(unknown("dynamic axis", rule.axis, names)))
        return places

    def _refusal(self, why: str) -> UsageError:
        return UsageError(f"{self._model.case.name}: valid: {why}")
