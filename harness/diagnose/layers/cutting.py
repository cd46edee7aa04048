"""The layers of a file beside those of the float32 file that it was made from, by their names."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from harness.artifact.weights.layers import constant_of, has_weights
from harness.core.arrays import Array
from harness.core.errors import FaultError
from harness.diagnose.culprit import origin_of
from harness.diagnose.layers.judging import Segment
from harness.diagnose.values import Graph, Switches, Values, ancestors
from harness.precision.real_half import MOVING
from harness.runtime.session import Backend

# What onnxruntime's converters add to the name of a value.
_SUFFIX = re.compile(r"(_DequantizeLinear_Output|_quantized|_cast_to_fp16)$")


class Cutting:
    """Behind each value that both files have, `graph` gets a switch that puts another in."""

    def __init__(
        self,
        graph: Graph,
        feeds: Mapping[str, Array],
        backend: Backend,
        signals: Mapping[str, Array],
        modules: Collection[str],
    ) -> None:
        self._graph, self._feeds, self._backend = graph, dict(feeds), backend
        theirs = {_SUFFIX.sub("", name): array for name, array in signals.items()} | dict(signals)
        names = [name for name in graph.values if name in theirs and _computes(graph.values[name])]
        self._plain = _floats(Values(graph, names, feeds, backend, 1), names, theirs)
        self._theirs = {name: theirs[name] for name in self._plain}
        self._about = {name: self._describe(name, modules) for name in self._plain}
        self._values: dict[Segment, str] = {}
        self._switches = Switches(graph, {name: array.dtype for name, array in self._plain.items()})

    def segments(self) -> list[Segment]:
        names, feeds = list(self._plain), self._switched(self._theirs)
        for name, ours in (
            self._graph.evaluate(names, feeds, self._backend).items() if names else ()
        ):
            segment = Segment(expected=ours, actual=self._theirs[name], **self._about[name])
            self._values[segment] = name
        return list(self._values)

    @contextmanager
    def outputs_with(self, output: str) -> Iterator[Any]:
        """Yields a function from a segment to the output with that one's error alone."""
        with self._graph.opened([self._switches.after(output)], self._backend) as session:

            def output_with(segment: Segment) -> Any:
                name = self._values[segment]
                with suppress(FaultError):
                    return session.run(self._switched({name: self._plain[name] + segment.error}))[0]

            yield output_with

    def _switched(self, values: Mapping[str, Array]) -> dict[str, Array]:
        return self._feeds | self._switches.feeds(values)

    def _describe(self, name: str, modules: Collection[str]) -> dict[str, Any]:
        nodes = ancestors([self._graph.values[name]], stop=set(self._plain))
        layers = (node for node in self._graph.nodes if node in nodes and has_weights(node))
        node = next(layers, self._graph.producer(name))
        origin = origin_of(node, modules)
        owners = (str(value.doc_string).rpartition(".")[0] for value in node.inputs if value)
        label = next(filter(modules.__contains__, filter(None, owners)), origin.module)
        names = frozenset(str(node.name) for node in nodes)
        return {"name": label or node.name or name, "origin": origin, "node": node, "nodes": names}


def _computes(value: ir.Value) -> bool:
    node = value.producer()
    assert node is not None
    is_computed = node.op_type not in MOVING or has_weights(node) or value.is_graph_output()
    return is_computed and constant_of(value) is None


def _floats(values: Values, names: list[str], like: Mapping[str, Array]) -> dict[str, Array]:
    found = ((name, values.get(name)) for name in names)
    return {
        name: array
        for name, array in found
        if array is not None and array.dtype == np.float32 and array.shape == like[name].shape
    }
