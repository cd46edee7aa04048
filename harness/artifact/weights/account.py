"""Matching the tensors that a file stores to the model's weights: by value, then by name."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from harness.artifact.storage.tensors import read, stored_tensors
from harness.artifact.weights.entries import Copy, Entry, entries_of
from harness.artifact.weights.index import Equals, ValueIndex
from harness.core.progress import progress
from harness.core.schema import Key, Schema
from harness.model.behaviour import Behaviour
from harness.model.slots import Weight
from harness.model.tensors import view_as_array


@dataclass(frozen=True)
class WeightMap:
    """`misnamed` has each initializer that bears a weight's name without its value, with the
    other weight whose value it holds, if there is one. `altered` has those that hold their
    weight but for some elements, with the number of those and of all."""

    entries: list[Entry]
    misnamed: dict[str, Entry | None]
    altered: dict[str, tuple[int, int]]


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
    anonymous: list[tuple[Equals, str]] = []
    seen: dict[Equals, None] = {}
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
            if (
                not equals.entries
                and name in constant
                and (count := altered_elements(constant[name], tensor))
            ):
                altered[name] = count, tensor.size

    for equals, name in anonymous:
        equals.give(name)
    for equals in seen:
        stored = next((entry for entry in equals.entries if entry.copies), None)
        for entry in equals.entries:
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


def altered_elements(weight: Weight, tensor: ir.TensorProtocol) -> int:
    """0 if the tensor looks folded, since folding rescales every element but the zeros."""
    ours, theirs = view_as_array(weight.tensor), read(tensor)
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return 0
    same = ours == theirs
    untouched = np.count_nonzero(same & (ours != 0))
    return int(np.count_nonzero(~same)) if untouched * 4 > np.count_nonzero(ours != 0) else 0
