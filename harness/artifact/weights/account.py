"""Matching the tensors that a file stores to the model's weights: by value, then by name."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from harness.artifact.storage.tensors import stored_tensors
from harness.artifact.weights.entries import Copy, Entry, entries_of
from harness.artifact.weights.index import Equals, ValueIndex
from harness.artifact.weights.nearly import Alteration, Neighbours
from harness.core.progress import progress
from harness.core.schema import Schema
from harness.model.behaviour import Behaviour
from harness.model.slots import Weight


@dataclass(frozen=True)
class WeightMap:
    """What a file has made of the model's weights.

    Attributes:
        misnamed: Each initializer that bears a weight's name without its value, with the other
            weight whose value it holds, if there is one.
        alterations: The stored tensors that are nearly a weight.
        rounded: The weights that are stored with fewer digits, and otherwise whole.
    """

    entries: list[Entry]
    misnamed: dict[str, Entry | None] = field(default_factory=dict)
    alterations: list[Alteration] = field(default_factory=list)
    rounded: set[Entry] = field(default_factory=set)

    @property
    def matched(self) -> set[str]:
        """The names of those that it holds or is fed, with the right value."""
        held = (e for e in self.entries if e.copies or e.lifted_as or e.twin or e in self.rounded)
        wrong = {alteration.weight.name for alteration in self.alterations}
        return {name for entry in held for name in entry.names} - wrong


def map_weights(
    graph: ir.Model, schema: Schema, weights: list[Weight], behaviour: Behaviour
) -> WeightMap:
    entries = entries_of(weights, behaviour.read)
    by_name = {name: entry for entry in entries for name in entry.names}
    _note_inputs(entries, schema)

    index = ValueIndex(entries)
    misnamed: dict[str, Entry | None] = {}
    anonymous: list[tuple[Equals, str]] = []
    seen: dict[Equals, None] = {}
    loose: list[tuple[ir.Value, ir.TensorProtocol]] = []
    for value, tensor in scan(graph):
        name, equals = str(value.name), index.find(tensor)
        seen[equals] = None
        owner = by_name.get(name) if value.is_initializer() else None
        own = equals.copy_of(owner, name)
        if owner is not None and own is not None:
            owner.copies.append(own)
        else:
            anonymous.append((equals, name))
        if owner is not None and not (own and own.exact):
            misnamed[name] = None if own else next(iter(equals.exact), None)
        if not equals.entries:
            loose.append((value, tensor))
    for equals, name in anonymous:
        equals.give(name)
    for equals in seen:
        stored = next((entry for entry in equals.entries if entry.copies), None)
        for entry in equals.entries:
            if not entry.copies:
                entry.twin = entry.twin or stored
    written = {key.source for key in behaviour.written if key.role == "state"}
    neighbours = Neighbours([entry for entry in entries if written.isdisjoint(entry.names)])
    near = list(filter(None, (neighbours.compare(*stored) for stored in loose)))
    alterations = [alteration for _, alteration in near if alteration]
    return WeightMap(entries, misnamed, alterations, {entry for entry, how in near if not how})


def map_inputs(
    graph: ir.Model, schema: Schema, weights: list[Weight], behaviour: Behaviour
) -> WeightMap:
    """For a file that waits for its weights, which may be fake: only names can be matched."""
    entries = entries_of(weights, behaviour.read)
    _note_inputs(entries, schema)
    for entry in entries:
        stored = [name for name in entry.names if name in graph.graph.initializers]
        entry.copies += [Copy(name, exact=True, transposed=False) for name in stored]
    return WeightMap(entries)


def scan(graph: ir.Model) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
    """The stored tensors, for a caller who reads them all."""
    stored = list(stored_tensors(graph))
    with progress("matching weights", sum(tensor.nbytes for _, tensor in stored)) as advance:
        for value, tensor in stored:
            yield value, tensor
            advance(tensor.nbytes)


def _note_inputs(entries: list[Entry], schema: Schema) -> None:
    by_name = {name: entry for entry in entries for name in entry.names}
    for port in schema.inputs:
        if port.role != "user" and port.source in by_name:
            by_name[port.source].lifted_as.append(port.name)
