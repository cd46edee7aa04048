"""Making a failing input small and plain, while it keeps failing."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from harness.core.arrays import Array
from harness.model.inputs.axes import Sizes, sizes_in
from harness.model.inputs.call import Call, fingerprint
from harness.reference.generate.profile import Profile, as_numbers
from harness.reference.generate.space import Space

Calls = Sequence[Call]

_PRINTABLE = 64  # elements; a larger tensor is not simplified part by part


def shrink(calls: Calls, space: Space, fails: Callable[[Calls], bool], tries: int) -> list[Calls]:
    """Each failing input on the way, the smallest last. Candidates stay within the domains."""
    found, seen = [calls], {fingerprint(calls)}
    for step in (_fewer_calls, _given_values, _smaller_sizes, _simpler_values, _smaller_sizes):
        candidates = step(found[-1], space)
        while tries and (candidate := next(candidates, None)):
            if (mark := fingerprint(candidate)) not in seen:
                seen.add(mark)
                tries -= 1
                if fails(candidate):
                    found.append(candidate)
                    candidates = step(candidate, space)
    return found


def _fewer_calls(calls: Calls, space: Space) -> Iterator[Calls]:
    if len(calls) > 1:
        yield from (calls[-1:], calls[:1], calls[: len(calls) // 2])
        yield from ([*calls[:index], *calls[index + 1 :]] for index in range(len(calls)))


def _given_values(calls: Calls, space: Space) -> Iterator[Calls]:
    for index, call in enumerate(calls):
        given = space.at(sizes_in(space.model.axes, call)).tensors()
        for name, profile in space.profiles.items():
            if profile.kind != "drawn":
                yield _with(calls, index, name, given[name])


def _smaller_sizes(calls: Calls, space: Space) -> Iterator[Calls]:
    axes = space.model.axes
    for index, call in enumerate(calls):
        sizes = sizes_in(axes, call)
        for name in space.sizes.ranked:
            size = sizes[name]
            for smaller in sorted({1, 2, size // 2, size * 3 // 4, size * 7 // 8, size - 1}):
                moved = space.sizes.moved(name, smaller, sizes) if 0 < smaller < size else None
                for from_end in (False, True) if moved and all(moved.values()) else ():
                    assert moved is not None
                    yield [*calls[:index], _cut(call, space, moved, from_end), *calls[index + 1 :]]


def _cut(call: Call, space: Space, sizes: Sizes, from_end: bool) -> Call:
    tensors = call.tensors()
    for axis in space.model.axes:
        tensor, size = tensors[axis.input], axis.size_at(sizes[axis.symbol])
        if spare := tensor.shape[axis.index] - size:
            tensors[axis.input] = tensor.narrow(axis.index, spare * from_end, size).contiguous()
    return call.with_leaves(tensors)


def _simpler_values(calls: Calls, space: Space) -> Iterator[Calls]:
    for index, call in enumerate(calls):
        for name, tensor in call.tensors().items():
            profile = space.profiles[name]
            if profile.kind not in ("fixed", "drawn") and tensor is not profile.example:
                for array in _simpler(as_numbers(tensor), profile):
                    yield _with(calls, index, name, profile.conform(np.asarray(array)))


def _simpler(array: Array, profile: Profile) -> Iterator[Array]:
    plain = profile.on if profile.kind == "mask" else 0
    yield np.full_like(array, plain)
    if array.size > _PRINTABLE:
        return
    if profile.kind == "float":
        yield from (array.round(), array.round(1))
    for parts in (2, 4, 8):
        for part in np.array_split(np.arange(array.size), min(parts, max(array.size, 1))):
            simpler = array.copy()
            simpler.flat[part] = plain
            yield simpler


def _with(calls: Calls, index: int, name: str, tensor: torch.Tensor) -> Calls:
    return [*calls[:index], calls[index].with_leaves({name: tensor}), *calls[index + 1 :]]
