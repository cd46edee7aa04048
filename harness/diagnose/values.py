"""Every value inside a graph, on one input, fetched in slices that fit a memory budget."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.tensors import stored_tensors
from harness.artifact.storage.writing import LAYOUTS, Storage, save_graph
from harness.core.arrays import Array, is_float
from harness.diagnose.context import DiagnosisContext
from harness.precision.building import Builder
from harness.runtime.session import UNOPTIMISED, Backend, Session, Tuning

SLICE_BYTES = 2**28
_INLINE_BYTES = 2**24
_SKETCH = 4096  # elements


class Graph:
    """A file's graph, from which variants with other outputs are made without copying weights."""

    def __init__(self, bench: DiagnosisContext, path: Path) -> None:
        self._bench, self._path = bench, bench.new_path()
        self.model = load_graph(path)
        if sum(t.nbytes for _, t in stored_tensors(self.model)) > _INLINE_BYTES:
            save_graph(self.model, self._path, Storage(LAYOUTS[0]))
            self.model = load_graph(self._path)
        else:
            ir.external_data.load_to_model(self.model)
        self.elements = bench.reference.behaviour.work.elements_written  # about
        self.refresh()

    def refresh(self) -> None:
        """After a change to `model`."""
        self.nodes = list(self.model.graph)
        self.values = {str(v.name): v for node in self.nodes for v in node.outputs if v.name}

    def producer(self, name: str) -> ir.Node:
        node = self.values[name].producer()
        assert node is not None
        return node

    def maker(self, name: str) -> ir.Node:
        """The producer, or if that only casts, the node before it."""
        node = self.producer(name)
        while node.op_type == "Cast" and node.predecessors():
            node = node.predecessors()[0]
        return node

    def evaluate(
        self,
        names: Sequence[str],
        feeds: Mapping[str, Array],
        backend: Backend,
        tuning: Tuning = UNOPTIMISED,
    ) -> dict[str, Array]:
        with self.opened(names, backend, tuning) as session:
            results = zip(names, session.run(feeds), strict=True)
            return {name: result for name, result in results if not isinstance(result, list)}

    def opened(
        self, names: Sequence[str], backend: Backend, tuning: Tuning = UNOPTIMISED
    ) -> AbstractContextManager[Session]:
        """Nodes that these values do not need are left out, so one of those may be at fault."""
        proto = ir.to_proto(self.model)
        needed = ancestors([self.values[name] for name in names])
        for index in reversed(range(len(self.nodes))):
            if self.nodes[index] not in needed:
                del proto.graph.node[index]
        del proto.graph.output[:]
        for name in names:
            proto.graph.output.add().name = name
        path = self._path.with_name("variant.onnx")
        path.write_bytes(proto.SerializeToString())
        return self._bench.session(path, backend, tuning)

    def slices(self, names: Sequence[str], growth: float = 1) -> list[Sequence[str]]:
        """The eager run says about how much all values take. A graph has about twice as many."""
        total = self.elements * growth * 4 * 2
        length = math.ceil(len(names) / max(1, math.ceil(total / SLICE_BYTES)))
        return [names[start : start + length] for start in range(0, len(names), length or 1)]


class Switches:
    """Behind each of these values, the graph gets a switch that puts another in."""

    def __init__(self, graph: Graph, dtypes: Mapping[str, np.dtype[Any]]) -> None:
        builder, self._ports = Builder(graph.model), {}
        for name, dtype in dtypes.items():
            value, types = graph.values[name], (np.dtype(bool), dtype)
            flag, other = (
                ir.val(builder.value("switch").name, ir.DataType.from_numpy(t)) for t in types
            )
            uses, result = (
                list(value.uses()),
                builder.after(graph.producer(name)).op("Where", flag, other, value),
            )
            for reader, index in uses:
                reader.replace_input_with(index, result)
            graph.model.graph.inputs.extend([flag, other])
            self._ports[name] = str(flag.name), str(other.name), str(result.name), dtype
        graph.refresh()

    def after(self, name: str) -> str:
        return self._ports[name][2] if name in self._ports else name

    def feeds(self, values: Mapping[str, Array]) -> dict[str, Array]:
        feeds = {}
        for name, (flag, other, _, dtype) in self._ports.items():
            feeds[flag], feeds[other] = (
                np.array(name in values),
                np.asarray(values.get(name, 0), dtype),
            )
        return feeds


class Values:
    """Holds one slice at a time, so ask in the graph's order."""

    def __init__(
        self,
        graph: Graph,
        names: Sequence[str],
        feeds: Mapping[str, Array],
        backend: Backend,
        growth: float,
    ) -> None:
        self._graph, self._feeds, self._backend = graph, feeds, backend
        self._slice_of = {name: part for part in graph.slices(names, growth) for name in part}
        self._part: Sequence[str] = ()
        self._held: dict[str, Array] = {}

    def get(self, name: str) -> Array | None:
        part = self._slice_of.get(name)
        if part is not None and part is not self._part:
            self._part, self._held = part, {}
            self._held = self._graph.evaluate(part, self._feeds, self._backend)
        return self._held.get(name)

    def sketches(self) -> dict[str, "Sketch"]:
        arrays = ((name, self.get(name)) for name in self._slice_of)
        return {name: Sketch(array) for name, array in arrays if array is not None}


class Sketch:
    """A small stand-in for a tensor: its elements, or sums over runs of them."""

    def __init__(self, array: Array) -> None:
        self.shape, self.dtype = array.shape, array.dtype
        flat = array.reshape(-1)
        if flat.size > _SKETCH:
            wide = flat.astype(np.float64 if is_float(flat.dtype) else np.int64)
            with np.errstate(all="ignore"):
                sums = np.add.reduceat(wide, np.arange(_SKETCH) * flat.size // _SKETCH)
                flat = (
                    (sums / (flat.size / _SKETCH)).astype(flat.dtype)
                    if is_float(flat.dtype)
                    else sums
                )
        self.data = np.array(flat)


def inputs_of(node: ir.Node) -> Iterator[ir.Value]:
    """With the values that its subgraphs read from outside."""
    yield from (value for value in node.inputs if value is not None)
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            for inner in attribute.as_graph():
                yield from (value for value in inputs_of(inner) if value.graph is not inner.graph)


def ancestors(values: Sequence[ir.Value], stop: "set[str] | None" = None) -> set[ir.Node]:
    """The nodes that compute these values, back to those named in `stop`."""
    found: set[ir.Node] = set()
    waiting = list(values)
    while waiting:
        node = waiting.pop().producer()
        if node is not None and node not in found:
            found.add(node)
            waiting += (value for value in inputs_of(node) if value.name not in (stop or ()))
    return found
