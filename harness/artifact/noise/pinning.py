"""Putting, in place of each random node, its formula of the noise that PyTorch gets too.

The node's own mean, scale, range and probabilities stay, so a wrong one shows as a wrong value.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from harness.artifact import graphs
from harness.artifact.noise.sources import FAMILIES, input_of
from harness.core.schema import NOISE_PORT
from harness.core.wording import claim
from harness.model.noise.streams import PERIOD, Family, table_of, walk_of

LEAST_OPSET = 11  # for Range
_FLOAT = ir.DataType.FLOAT


class Pin(NamedTuple):
    """If it `is_mirrored`, it gets 1 - u or -z, which are distributed as u and z are."""

    stream: int
    is_mirrored: bool = False


def pin(model: ir.Model, pins: Mapping[ir.Node, Pin]) -> None:
    """The graph gets NOISE_PORT as its last input."""
    graphs.infer_types(model)
    number = ir.val(NOISE_PORT.name, ir.DataType.INT64, ())
    model.graph.inputs.append(number)
    names, tables = graphs.names_in(model), {}
    for family in sorted({FAMILIES[node.op_type] for node in pins}):
        tables[family] = ir.Value(name=claim(f"{NOISE_PORT.name}.{family}", names))
        graphs.set_default(model, tables[family], table_of(family))
    for node, how in pins.items():
        _Replacement(node, how, number, tables, names, model.opset_imports[""]).make()


class _Replacement:
    def __init__(
        self,
        node: ir.Node,
        how: Pin,
        number: ir.Value,
        tables: Mapping[Family, ir.Value],
        names: set[str],
        opset: int,
    ) -> None:
        self._node, self._how, self._number, self._names = node, how, number, names
        self._family, self._opset = FAMILIES[node.op_type], opset
        self._table = tables[self._family]

    def make(self) -> None:
        node = self._node
        rules = {"Dropout": self._dropout, "Multinomial": self._multinomial}
        results = rules.get(node.op_type, self._elementwise)()
        olds = [value for value in node.outputs if value.name]
        for old, new in zip(olds, results, strict=False):
            old.replace_all_uses_with(new, replace_graph_outputs=True)
            new.name, new.type, new.shape = old.name, old.type, old.shape
        assert node.graph is not None
        node.graph.remove(node, safe=True)
        if maker := results[0].producer():  # so that a diagnosis names the file's own node
            maker.name = node.name
            maker.metadata_props.update(node.metadata_props)

    def _elementwise(self) -> list[ir.Value]:
        like, given = input_of(self._node, 0), self._attributes()
        shape = self._op("Shape", like) if like else np.array(given["shape"], np.int64)
        noise = self._noise(shape)
        if self._node.op_type == "Bernoulli":
            drawn = self._op("Less", noise, self._op("Cast", like, to=_FLOAT))
        else:
            low = given.get("low", given.get("mean", 0.0))
            scale = given.get("scale", 1.0 if self._family == "normal" else None)
            scale = given.get("high", 1.0) - low if scale is None else scale
            drawn = self._op("Add", self._op("Mul", noise, np.float32(scale)), np.float32(low))
        return [self._op("Cast", drawn, to=given.get("dtype") or (like and like.dtype) or _FLOAT)]

    def _dropout(self) -> list[ir.Value]:
        data, ratio, training = (input_of(self._node, index) for index in range(3))
        assert data is not None
        dtype = data.dtype or _FLOAT
        ratio_or_zero = self._op(
            "Mul",
            self._op("Cast", ratio or np.float32(0.5), to=_FLOAT),
            self._op("Cast", training, to=_FLOAT),
        )
        share = self._op("Sub", np.float32(1), ratio_or_zero)
        kept = self._op("Less", self._noise(self._op("Shape", data)), share)
        factors = self._op("Where", kept, self._op("Reciprocal", share), np.float32(0))
        return [self._op("Mul", data, self._op("Cast", factors, to=dtype)), kept]

    def _multinomial(self) -> list[ir.Value]:
        given, logits = self._attributes(), self._op("Cast", self._node.inputs[0], to=_FLOAT)
        rows = self._op("Reshape", logits, np.array([0, 1, -1]))
        shape = self._op(
            "Mul", self._op("Shape", rows), np.array([1, given.get("sample_size", 1), 1])
        )
        picks = self._op("ArgMax", self._op("Add", rows, self._noise(shape)), axis=2, keepdims=0)
        return [self._op("Cast", picks, to=given.get("dtype", ir.DataType.INT32))]

    def _noise(self, shape: Any) -> ir.Value:
        stride, start, step = map(np.int64, walk_of(self._how.stream))
        count = self._op("Size", self._op("ConstantOfShape", shape))
        places = self._op("Mul", self._op("Range", np.int64(0), count, np.int64(1)), stride)
        offset = self._op("Add", self._op("Mul", self._number, step), start)
        indices = self._op("Mod", self._op("Add", places, offset), np.int64(PERIOD))
        noise = self._op("Gather", self._table, indices)
        if self._how.is_mirrored and self._family != "categorical":
            noise = self._op("Sub", np.float32(self._family == "uniform"), noise)
        return self._op("Reshape", noise, shape, **{"allowzero": 1} if self._opset >= 14 else {})

    def _attributes(self) -> dict[str, Any]:
        return {name: attribute.value for name, attribute in self._node.attributes.items()}

    def _op(self, operator: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """An input that is no value of the graph becomes a constant."""
        values = [
            v if isinstance(v, ir.Value) else self._op("Constant", value=ir.tensor(np.asarray(v)))
            for v in inputs
        ]
        result = ir.Value(name=claim(f"{self._node.outputs[0].name}_{operator}", self._names))
        plain = {name: int(v) if isinstance(v, int) else v for name, v in attributes.items()}
        self._node.prepend(ir.node(operator, values, plain, outputs=[result], name=result.name))
        return result
