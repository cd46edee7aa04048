"""The sizes at which the model starts to do something else, read from its size guards."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import sympy
import torch

from harness.core.supervision import supervised
from harness.model import compat
from harness.model.copying import faking_copier
from harness.model.inputs.axes import Sizes, sizes_in
from harness.model.isolation import isolated
from harness.model.loading import Model
from harness.reference.resize import resize

_FARTHEST = 2**20
_MOST_STARTS = 4
_MOST_ELEMENTS = 10**6  # in the inputs of a start


def size_boundaries(model: Model, looks_beyond: bool) -> dict[str, list[int]]:
    """For each dynamic axis, the nearest sizes at which a guard of the example stops holding.

    One guard hides those that it decides, and those in the other branch, so it pays to look
    again from beyond it. Empty where the model cannot run on symbolic sizes.
    """
    found: dict[str, set[int]] = {}
    if not model.axes or compat.is_script_module(model.module):
        return {}
    # torch takes sizes 0 and 1 as fixed, and would record nothing about them.
    starts = [{name: max(size, 2) for name, size in sizes_in(model.axes, model.call).items()}]
    elements = model.call.numel()
    silenced = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        for start in islice(starts, _MOST_STARTS if looks_beyond else 1):
            with suppress(Exception), supervised("PyTorch", "eager", "size guards"), isolated():
                for name, size in sorted(set(_boundaries(model, start)), reverse=True):
                    found.setdefault(name, set()).add(size)
                    is_near = elements * size / starts[0][name] <= _MOST_ELEMENTS
                    is_past = size > start[name] and size + 1 not in found[name]
                    if is_near and is_past and start | {name: size} not in starts:
                        starts.append(start | {name: size})
    finally:
        logging.disable(silenced)
    return {symbol: sorted(sizes) for symbol, sizes in found.items()}


def _boundaries(model: Model, sizes: Sizes) -> Iterator[tuple[str, int]]:
    call = resize(model.call, model.axes, sizes, seed=0)
    axes = {(axis.input, axis.index): axis for axis in model.axes}

    def run(mode: Any, fakes: dict[str, torch.Tensor]) -> None:
        module, faked = faking_copier(mode).module(model.module), call.with_leaves(fakes)
        with compat.plain_eager(), compat.no_fake_constants(), mode:
            module(*faked.args, **faked.kwargs)

    formulas = {place: (axis.symbol, axis.step, axis.offset) for place, axis in axes.items()}
    guards, places = compat.record_guards(call.tensors(), formulas, run)

    def holds(guard: Any, moved: str, size: int) -> bool:
        at = sizes | {moved: size}
        values = {s: sympy.Integer(axes[p].size_at(at[axes[p].symbol])) for s, p in places.items()}
        try:
            return bool(guard.xreplace(values))
        except (ArithmeticError, TypeError, ValueError, AssertionError):
            return True

    for guard in guards:
        if guard.free_symbols <= places.keys():
            numbers = {abs(int(number)) for number in guard.atoms(sympy.Integer)} - {0, 1}
            symbols = {axes[places[symbol]].symbol for symbol in guard.free_symbols}
            if isinstance(guard, sympy.Eq) and not numbers:
                continue  # two axes that must be equal
            for name in symbols:
                for size in _flips(partial(holds, guard, name), sizes[name], numbers):
                    yield name, size


def _flips(holds: Callable[[int], bool], start: int, numbers: set[int]) -> Iterator[int]:
    """Try the guard's own numbers and their multiples, then search up and down."""
    named = {size for n in numbers for size in (n, (start // n + 1) * n) if size < _FARTHEST}
    yield from (size for size in named if not holds(size))
    for far in (start + 1, 2, _FARTHEST):
        near = start
        if not holds(far):
            while abs(far - near) > 1:
                middle = (near + far) // 2
                near, far = (middle, far) if holds(middle) else (near, middle)
            yield from (near, far)
