"""Finding the weights that a stored tensor equals, without comparing all pairs."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx_ir as ir

from harness.artifact.storage.tensors import read
from harness.artifact.weights.entries import Copy, Entry
from harness.core.arrays import Array, digest, is_float, same_bits
from harness.model.tensors import view_as_array

_GLANCE = 16  # elements

# A weight in one arrangement, and whether that is the transposed one.
_Form = tuple[Entry, Array, bool]


class Equals:
    """The weights that hold one value, the exact ones first. All stored tensors of that value and
    shape share this, so thousands of equal weights cost no more than different ones.

    A tensor of all ones, or a range, may equal a weight by chance; any other `is_distinctive`.
    """

    def __init__(self, forms: Iterable[_Form] = (), stored: Array | None = None) -> None:
        self._copies: dict[Entry, Copy] = {}
        self.is_distinctive = False
        if stored is not None:
            copies = [
                (entry, Copy("", array.shape == stored.shape and not flipped, flipped))
                for entry, array, flipped in forms
            ]
            for entry, copy in sorted(copies, key=lambda c: (not c[1].exact, not c[1].transposed)):
                self._copies.setdefault(entry, copy)
            parts = (stored.flat[:_GLANCE], stored) if stored.size > 1 else ()
            is_varied = any((part != stored.flat[0]).any() for part in parts)
            self.is_distinctive = bool(copies) and is_varied and is_float(stored.dtype)
        self.entries = list(self._copies)
        self.exact = [entry for entry, copy in self._copies.items() if copy.exact]
        self._unplaced = iter(self.entries)

    def copy_of(self, entry: Entry | None, name: str) -> Copy | None:
        copy = self._copies.get(entry) if entry else None
        return copy and replace(copy, name=name)

    def give(self, name: str) -> None:
        """An unnamed tensor goes to a weight that has no copy yet, or else is a second copy."""
        needy = (e for e in self._unplaced if e.is_used and not e.copies and not e.lifted_as)
        entry = next(needy, None) or (self._likeliest_repeated if self.is_distinctive else None)
        if entry and (copy := self.copy_of(entry, name)):
            entry.copies.append(copy)

    @cached_property
    def _likeliest_repeated(self) -> Entry:
        return max(self.entries, key=lambda entry: (entry.is_tied, self._copies[entry].exact))


class ValueIndex:
    """By size, then by a few elements, then by digest: each step reads only what is left."""

    def __init__(self, entries: list[Entry]) -> None:
        self._by_size: dict[int, list[_Form]] = defaultdict(list)
        self._by_glance: dict[Hashable, list[_Form]] = defaultdict(list)
        self._by_digest: dict[Hashable, list[_Form]] = defaultdict(list)
        self._found: dict[Hashable, Equals] = {}
        for entry in entries:
            for weight in entry.members:
                array = view_as_array(weight.tensor)
                self._by_size[array.size].append((entry, array, False))
                if array.ndim > 1:
                    axes = (1, 2) if array.ndim == 3 else (0, 1)
                    self._by_size[array.size].append((entry, np.swapaxes(array, *axes), True))

    def find(self, tensor: ir.TensorProtocol) -> Equals:
        if tensor.size not in self._by_size or tensor.dtype == ir.DataType.STRING:
            return Equals()
        for form in _taken(self._by_size[tensor.size]):
            self._by_glance[_glance(form[1])].append(form)
        stored = read(tensor)
        if (glance := _glance(stored)) not in self._by_glance:
            return Equals()
        value: Hashable = glance
        if len(forms := self._by_glance[glance]) != 1:
            for form in _taken(forms):
                self._by_digest[digest(form[1])].append(form)
            forms = self._by_digest[value := digest(stored)]
        elif not same_bits(forms[0][1], stored.reshape(forms[0][1].shape)):  # quicker than digests
            return Equals()
        if (value, stored.shape) not in self._found:
            self._found[value, stored.shape] = Equals(forms, stored)
        return self._found[value, stored.shape]


def _taken(forms: list[_Form]) -> list[_Form]:
    taken, forms[:] = forms[:], []
    return taken


def _glance(array: Array) -> Hashable:
    return array.size, array.flat[:: array.size // _GLANCE + 1].tobytes()
