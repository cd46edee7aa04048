"""Adding nodes to a graph, at one place and under new names."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from harness.artifact import graphs
from harness.core.wording import claim


class Builder:
    def __init__(self, model: ir.Model) -> None:
        self._names, self._opset = graphs.names_in(model), model.opset_imports.get("", 0)
        self._names |= {str(node.name) for node in model.graph.all_nodes()}

    def after(self, node: ir.Node) -> "Builder":
        self._insert: Callable[[ir.Node], None] = node.append
        return self

    def before(self, node: ir.Node) -> "Builder":
        self._insert = node.prepend
        return self

    def op(self, operator: str, *operands: Any, **attributes: Any) -> ir.Value:
        """An operand that is no value becomes a constant, of float32 unless it is an array."""
        domain, _, operator = operator.rpartition(".")
        inputs = [
            one if one is None or isinstance(one, ir.Value) else self.constant(one)
            for one in operands
        ]
        result = self.value(operator)
        node = ir.node(operator, inputs, attributes, domain=domain, outputs=[result])
        node.name = result.name
        self._insert(node)
        self.after(node)
        return result

    def value(self, name: str) -> ir.Value:
        return ir.Value(name=claim(name, self._names))

    def constant(self, data: Any) -> ir.Value:
        array = data if isinstance(data, np.ndarray) else np.array(data, np.float32)
        return self.op("Constant", value=ir.tensor(array))

    def clip(self, value: ir.Value, low: Any, high: Any) -> ir.Value:
        if np.size(low) > 1 or self._opset < 11:
            return self.op("Min", self.op("Max", value, low), high)
        return self.op("Clip", value, np.asarray(low).item(), np.asarray(high).item())


def pass_on(old: ir.Value, new: ir.Value, uses: list[Any]) -> None:
    """`new` takes the name and these uses of `old`, and its place among a graph's outputs."""
    for reader, index in uses:
        reader.replace_input_with(index, new)
    new.type, new.shape = old.type, old.shape if old.type else None
    if old.producer():
        old.name, new.name = new.name, old.name
    if old.is_graph_output() and old.graph is not None:
        old.graph.outputs[:] = [new if value is old else value for value in old.graph.outputs]
