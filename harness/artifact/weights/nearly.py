"""Stored tensors that are nearly one of the model's weights, and how each differs from it."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from harness.artifact.storage.tensors import read
from harness.artifact.weights.entries import Entry
from harness.artifact.weights.layers import is_table
from harness.core.arrays import Array
from harness.core.wording import listed
from harness.model.slots import Weight
from harness.model.tensors import view_as_array
from harness.verdict.constants import FEWEST
from harness.verdict.weights import Change, change_between

_SAMPLE = 1024


@dataclass(frozen=True, eq=False)
class Alteration:
    """Some `rows` hold other values, the rows are `scaled` by `factors`, or all is `noisy`.

    `values` are the stored ones in the weight's own layout, and `where` says which are off.
    """

    weight: Weight
    stored_as: str
    kind: Change
    changed: int
    where: str
    is_table: bool
    values: Callable[[], Array]
    factors: tuple[float, ...] = ()


class Neighbours:
    """Finds the weight that a stored tensor is nearest to, by a sample of its elements."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._by_name = {name: entry for entry in entries for name in entry.names}
        self._by_size: dict[int, list[tuple[Entry, bool]]] = defaultdict(list)
        self._samples: dict[int, Array] = {}
        for entry in entries:
            tensor = entry.members[0].tensor
            if not tensor.is_complex():
                self._by_size[tensor.numel()] += [
                    (entry, f) for f in (False, True)[: 1 + (tensor.dim() > 1)]
                ]

    def compare(
        self, value: ir.Value, tensor: ir.TensorProtocol
    ) -> tuple[Entry, Alteration | None] | None:
        """The weight that it stands for, with None if it is that weight but for rounding."""
        size, namesake = tensor.size, self._by_name.get(str(value.name))
        is_telling = size >= FEWEST and tensor.dtype.is_floating_point()
        if size not in self._by_size or not (is_telling or namesake) or tensor.dtype.is_string():
            return None
        stored = read(tensor)
        forms = self._by_size[size]
        if size not in self._samples:
            self._samples[size] = np.stack([_sample(_form(*form)) for form in forms])
        bonus = [2 * (entry is namesake) + 0.01 * (not entry.copies) for entry, _ in forms]
        entry, is_flipped = forms[np.argmax(np.abs(self._samples[size] @ _sample(stored)) + bonus)]
        weight, shape = entry.members[0], _form(entry, is_flipped).shape
        values = partial(_arranged, tensor, shape, is_flipped)
        with np.errstate(all="ignore"):
            found = change_between(view_as_array(weight.tensor), values(), entry is namesake)
        if found is None:
            return None
        kind, off, factors = found
        if not (changed := int(off.sum())):
            return entry, None
        return entry, Alteration(
            weight,
            str(value.name),
            kind,
            changed,
            _where(off),
            is_table(value),
            values,
            factors,
        )


def _arranged(tensor: ir.TensorProtocol, shape: tuple[int, ...], is_flipped: bool) -> Array:
    array = read(tensor).reshape(shape)
    return _flipped(array) if is_flipped else array


def _where(off: Array) -> str:
    """Along the axis on which the fewest are touched."""
    touched = [
        off.any(tuple(other for other in range(off.ndim) if other != axis))
        for axis in range(off.ndim)
    ]
    axis = min(range(off.ndim), key=lambda axis: touched[axis].mean())
    edges = np.flatnonzero(np.diff(touched[axis], prepend=False, append=False)).reshape(-1, 2)
    spans = (f"{first} to {stop - 1}" if stop > first + 1 else str(first) for first, stop in edges)
    return f"at index {listed(spans, 8)} of axis {axis}, whose size is {off.shape[axis]:,}"


def _form(entry: Entry, is_flipped: bool) -> Array:
    array = view_as_array(entry.members[0].tensor)
    return _flipped(array) if is_flipped else array


def _flipped(array: Array) -> Array:
    return np.swapaxes(array, *((1, 2) if array.ndim == 3 else (0, 1)))


def _sample(array: Array) -> Array:
    """Of length 1. By rank, so that rows which are rescaled or wrong do not decide."""
    places = (
        np.random.default_rng(0).integers(array.size, size=_SAMPLE)
        if array.size > _SAMPLE
        else slice(None)
    )
    ranks = np.argsort(np.argsort(array.flat[places].astype(np.float64), kind="stable")).astype(
        np.float32
    )
    return (ranks - ranks.mean()) / max(float(ranks.std()) * math.sqrt(ranks.size), 1e-9)
