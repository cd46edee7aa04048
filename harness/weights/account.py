"""Matching the tensors that a file stores to the model's weights: by value, then by name."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from harness import artifact, compat
from harness.arrays import Array, digest, view_as_array
from harness.compare import is_float
from harness.model.slots import Weight
from harness.progress import progress
from harness.reference.behaviour import Behaviour
from harness.report import Fate, WeightAccount
from harness.schema import Key, Schema
from harness.storage.tensors import read


@dataclass(frozen=True)
class Copy:
    """A stored tensor that holds a weight's elements. `exact` means in the weight's own shape."""

    name: str
    exact: bool
    transposed: bool


@dataclass(eq=False)
class Entry:
    """One piece of the model's memory under all its names, and where the file keeps it.

    `members` has several weights only where one is a transposed view of another. `twin` is an
    equal weight that the file stores in this one's place.
    """

    members: list[Weight]
    is_used: bool
    copies: list[Copy] = field(default_factory=list)
    lifted_as: list[str] = field(default_factory=list)
    twin: "Entry | None" = None

    @property
    def names(self) -> list[str]:
        return [name for weight in self.members for name in weight.names]

    @property
    def is_tied(self) -> bool:
        return len(self.names) > 1

    @property
    def fate(self) -> Fate:
        if len(self.copies) > 1:
            return "duplicated"
        if self.lifted_as:
            return "lifted"
        if not self.copies:
            return "unused" if not self.is_used else "merged" if self.twin else "folded"
        copy = self.copies[0]
        if not copy.exact:
            return "transposed" if copy.transposed else "folded"
        return "kept" if copy.name == self.names[0] else "aliased"

    def account(self) -> WeightAccount:
        tensor = self.members[0].tensor
        size = tensor.numel() * tensor.element_size()
        expected = int((self.is_used or bool(self.copies)) and not self.lifted_as)
        places = self.copies or (self.twin.copies if self.twin else [])
        return WeightAccount(
            name=self.names[0],
            aliases=tuple(self.names[1:]),
            fate=self.fate,
            stored_as=(*self.lifted_as, *(copy.name for copy in places)),
            expected_copies=expected,
            stored_copies=len(self.copies),
            bytes=size,
            wasted_bytes=size * max(0, len(self.copies) - expected),
        )


@dataclass(frozen=True)
class WeightMap:
    """`misnamed` has each initializer that bears a weight's name without its value, with the
    other weight whose value it holds, if there is one. `altered` has those that hold their
    weight but for some elements, with the number of those and of all."""

    entries: list[Entry]
    misnamed: dict[str, Entry | None]
    altered: dict[str, tuple[int, int]]


Match = tuple[Entry, Copy]


def map_weights(
    graph: ir.Model, schema: Schema, weights: list[Weight], behaviour: Behaviour
) -> WeightMap:
    entries = entries_of(weights, behaviour.read)
    constant = {
        n: w for w in weights if Key("state", w.name) not in behaviour.written for n in w.names
    }
    altered: dict[str, tuple[int, int]] = {}
    by_name = {name: entry for entry in entries for name in entry.names}
    _note_inputs(entries, schema)

    index = ValueIndex(entries)
    misnamed: dict[str, Entry | None] = {}
    anonymous: list[tuple[list[Match], bool]] = []
    seen: list[list[Match]] = []
    for value, tensor in scan(graph):
        name = str(value.name)
        matches, is_distinctive = index.find(name, tensor)
        seen.append(matches)
        owner = by_name.get(name) if value.is_initializer() else None
        own = next((copy for entry, copy in matches if entry is owner), None)
        if owner is not None and own is not None:
            owner.copies.append(own)
        elif matches:
            anonymous.append((matches, is_distinctive))
        if owner is not None and not (own and own.exact):
            others = (entry for entry, copy in matches if entry is not owner and copy.exact)
            misnamed[name] = None if own else next(others, None)
            if (
                not matches
                and name in constant
                and (count := altered_elements(constant[name], tensor))
            ):
                altered[name] = count, tensor.size

    for matches, is_distinctive in anonymous:
        _assign(matches, is_distinctive)
    for matches in seen:
        stored = next((entry for entry, _ in matches if entry.copies), None)
        for entry, _ in matches:
            if not entry.copies:
                entry.twin = entry.twin or stored
    return WeightMap(entries, misnamed, altered)


def map_inputs(
    graph: ir.Model, schema: Schema, weights: list[Weight], behaviour: Behaviour
) -> WeightMap:
    """For a file that waits for its weights, which may be fake: only names can be matched."""
    entries = entries_of(weights, behaviour.read)
    _note_inputs(entries, schema)
    for entry in entries:
        stored = [name for name in entry.names if name in graph.graph.initializers]
        entry.copies += [Copy(name, exact=True, transposed=False) for name in stored]
    return WeightMap(entries, {}, {})


def scan(graph: ir.Model) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
    """The stored tensors, for a caller who reads them all."""
    stored = list(artifact.stored_tensors(graph))
    with progress("matching weights", sum(tensor.nbytes for _, tensor in stored)) as advance:
        for value, tensor in stored:
            yield value, tensor
            advance(tensor.nbytes)


def _note_inputs(entries: list[Entry], schema: Schema) -> None:
    by_name = {name: entry for entry in entries for name in entry.names}
    for port in schema.inputs:
        if port.role != "user" and port.source in by_name:
            by_name[port.source].lifted_as.append(port.name)


def altered_elements(weight: Weight, tensor: ir.TensorProtocol) -> int:
    """0 if the tensor looks folded, since folding rescales every element but the zeros."""
    ours, theirs = view_as_array(weight.tensor), read(tensor)
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return 0
    same = ours == theirs
    untouched = np.count_nonzero(same & (ours != 0))
    return int(np.count_nonzero(~same)) if untouched * 4 > np.count_nonzero(ours != 0) else 0


def _assign(matches: list[Match], is_distinctive: bool) -> None:
    """Give an unnamed tensor to a weight that has no copy yet; failing that, it is a second copy.

    A tensor of all ones, or a range, may equal a weight by chance, so it is never a second copy.
    """
    needy = [(e, c) for e, c in matches if e.is_used and not e.copies and not e.lifted_as]
    if not needy and not is_distinctive:
        return
    entry, copy = max(needy or matches, key=lambda m: (not needy and m[0].is_tied, m[1].exact))
    entry.copies.append(copy)


def entries_of(weights: list[Weight], read: set[Key]) -> list[Entry]:
    entries: dict[object, Entry] = {}
    for weight in weights:
        tensor = weight.tensor
        layout = sorted((s, n) for s, n in zip(tensor.stride(), tensor.shape, strict=True) if n > 1)
        memory = (compat.storage_id(tensor), tensor.storage_offset(), tensor.dtype, *layout)
        entry = entries.setdefault(memory, Entry([], is_used=False))
        entry.members.append(weight)
        entry.is_used |= Key("state", weight.name) in read
    return list(entries.values())


class ValueIndex:
    """Weights by the digest of their value, computed only for sizes that the file stores."""

    def __init__(self, entries: list[Entry]) -> None:
        self._waiting: dict[int, list[tuple[Entry, Array]]] = defaultdict(list)
        self._by_digest: dict[str, list[tuple[Entry, tuple[int, ...], bool]]] = defaultdict(list)
        for entry in entries:
            for weight in entry.members:
                array = view_as_array(weight.tensor)
                self._waiting[array.size].append((entry, array))
        self._sizes = set(self._waiting)

    def find(self, name: str, tensor: ir.TensorProtocol) -> tuple[list[Match], bool]:
        """The weights that this tensor equals, exact ones first, and whether that is telling."""
        if tensor.size not in self._sizes or tensor.dtype == ir.DataType.STRING:
            return [], False
        for entry, array in self._waiting.pop(tensor.size, ()):
            self._by_digest[digest(array)].append((entry, array.shape, False))
            if array.ndim > 1:
                flipped = np.swapaxes(array, 0, 1) if array.ndim != 3 else np.swapaxes(array, 1, 2)
                self._by_digest[digest(flipped)].append((entry, flipped.shape, True))
        stored = read(tensor)
        matches = [
            (entry, Copy(name, exact=shape == stored.shape and not flipped, transposed=flipped))
            for entry, shape, flipped in self._by_digest.get(digest(stored), ())
        ]
        matches.sort(key=lambda match: (not match[1].exact, not match[1].transposed))
        varied = bool(matches) and stored.size > 1 and bool((stored != stored.flat[0]).any())
        return matches, varied and is_float(stored.dtype)
