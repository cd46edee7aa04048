"""Giving a weight one initializer, from which every reader gets the arrangement that it had."""

from itertools import permutations

import numpy as np
import onnx_ir as ir

from harness.artifact import graphs
from harness.artifact.checkpoints.source import saved
from harness.artifact.restoring.owners import Claim, Holder
from harness.artifact.storage.tensors import read, slices
from harness.artifact.weights.attach import as_tensors
from harness.artifact.weights.entries import Entry
from harness.core.arrays import Array, bytes_of
from harness.core.wording import claim
from harness.model.slots import Weight
from harness.model.tensors import view_as_array

Arrangement = tuple[tuple[int, ...], tuple[int, ...]]  # a permutation, then a shape


class Rewiring:
    """Call `store_once` for each weight, then `finish`."""

    def __init__(self, graph: ir.Model) -> None:
        self._graph = graph
        self._taken = graphs.names_in(graph)
        self._ports = {v.name for v in (*graphs.fed_inputs(graph), *graph.graph.outputs)}
        nodes = list(ir.traversal.RecursiveGraphIterator(graph.graph))
        self._order = {node: position for position, node in enumerate(nodes)}
        self._node_names = {node.name or "" for node in nodes}
        self._names: dict[ir.Value, str] = {}
        self._kept: set[ir.Value] = set()
        self._emptied: dict[ir.Value, None] = {}
        self.transposed_for_names = 0

    def store_once(self, entry: Entry, claims: list[Claim]) -> bool:
        """Returns whether the weight got a name that no initializer had given it."""
        holders = list(dict.fromkeys(claim.holder for claim in claims))
        home, weight, is_new = self._home(entry, holders)
        self._kept.add(home)
        array = view_as_array(weight.tensor)
        moved = [holder for holder in holders if holder.value is not home]
        arrangements = {holder: _arrangement(array, read(holder.tensor)) for holder in moved}
        readers = [
            (c.reader, arrangements[c.holder])
            for c in claims
            if c.reader and c.holder in arrangements
        ]
        views: dict[tuple[object, Arrangement], ir.Value] = {}
        for (node, index), arrangement in sorted(readers, key=lambda r: self._order[r[0][0]]):
            key = node.graph, arrangement
            if key not in views:
                views[key] = self._arranged(home, weight, arrangement, node)
            node.replace_input_with(index, views[key])
        self._emptied |= dict.fromkeys(holder.value for holder in moved)
        if len(holders) == 1 and any(_permutes(order) for order, _ in arrangements.values()):
            self.transposed_for_names += 1
        return is_new and home in self._names

    def add_bias(self, entry: Entry, nodes: list[ir.Node]) -> None:
        home = self._home(entry, [])[0]
        for node in nodes:
            node.resize_inputs(3)
            node.replace_input_with(2, home)

    def take_name_from(self, value: ir.Value) -> None:
        if value.name not in self._ports:
            self._names[value] = claim(f"{value.name}_folded", self._taken)

    def finish(self) -> None:
        for value in self._emptied:
            if not (value.uses() or value.is_graph_output() or value in self._kept):
                self._names.pop(value, None)
                _remove(value)
        graphs.rename(self._graph, self._names)

    def _home(self, entry: Entry, holders: list[Holder]) -> tuple[ir.Value, Weight, bool]:
        main = self._graph.graph
        for holder in holders:
            value = holder.value
            for weight in entry.members if holder.named is entry else ():
                if value.name in weight.names and main.initializers.get(str(value.name)) is value:
                    array, stored = view_as_array(weight.tensor), read(holder.tensor)
                    if array.shape == stored.shape and _same(array, stored):
                        return value, weight, False
        weight = entry.members[0]
        data = saved(weight.tensor)
        assert data is not None
        tensor = as_tensors({weight.name: data})[weight.name]
        home = ir.Value(
            name=claim(weight.name, self._taken),
            type=ir.TensorType(tensor.dtype),
            shape=ir.Shape(data.shape),
        )
        if any(holder.value.is_graph_input() for holder in holders):
            main.inputs.append(home)  # the file lists its initializers as inputs
        graphs.set_default(self._graph, home, tensor)
        if name := next((name for name in weight.names if name not in self._ports), None):
            self._names[home] = name
        return home, weight, True

    def _arranged(
        self, home: ir.Value, weight: Weight, arrangement: Arrangement, reader: ir.Node
    ) -> ir.Value:
        """Made just before its first reader. onnxruntime's quantizer then finds an embedding's
        Gather first, and shares the quantized table; a Gemm's transB would have it transpose the
        table for both."""
        order, shape = arrangement
        assert home.shape is not None
        value, now = home, tuple(home.shape.numpy()[axis] for axis in order)

        def add(op: str, inputs: list[ir.Value], label: str, **attributes: object) -> ir.Value:
            result = ir.Value(name=claim(f"{weight.name}_{label}", self._taken))
            name = claim(f"{op}_{weight.name}", self._node_names)
            assert reader.graph is not None
            node = ir.node(op, inputs, attributes, outputs=[result], name=name)  # type: ignore[arg-type]
            reader.graph.insert_before(reader, node)
            return result

        if _permutes(order):
            value = add("Transpose", [value], "transposed", perm=list(order))
            value.type, value.shape = home.type, ir.Shape(now)
        if shape != now:
            sizes = add("Constant", [], "shape", value=ir.Tensor(np.array(shape, np.int64)))
            value = add("Reshape", [value, sizes], "reshaped")
            value.type, value.shape = home.type, ir.Shape(shape)
        return value


def _arrangement(weight: Array, stored: Array) -> Arrangement:
    """There is one: `stored` equals the weight, or a view of its memory, flipped or reshaped."""
    orders = (
        list(permutations(range(weight.ndim))) if weight.ndim <= 6 else _few_orders(weight.ndim)
    )
    orders.sort(key=lambda order: weight.transpose(order).shape != stored.shape)
    order = next(order for order in orders if _same(weight.transpose(order), stored))
    return order, stored.shape


def _permutes(order: tuple[int, ...]) -> bool:
    return order != tuple(sorted(order))


def _few_orders(rank: int) -> list[tuple[int, ...]]:
    return [tuple(range(rank)), (1, 0, *range(2, rank))]


def _same(weight: Array, stored: Array) -> bool:
    stored = stored.reshape(weight.shape)
    return all(
        bytes_of(weight[index]).tobytes() == bytes_of(stored[index]).tobytes()
        for index in slices(weight.shape, weight.itemsize)
    )


def _remove(value: ir.Value) -> None:
    graph, node = value.graph, value.producer()
    assert isinstance(graph, ir.Graph)
    if node is not None:
        graph.remove(node, safe=True)
        return
    if value.is_graph_input():
        graph.inputs.remove(value)
    del graph.initializers[str(value.name)]
