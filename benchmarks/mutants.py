"""Small faults to plant in a correct ONNX graph."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

KINDS = ("attribute", "operands", "dropped node", "weight", "float16")
# By their definitions, these give the same for swapped operands, or for any value of the attribute
# that a valid graph can run with.
COMMUTATIVE = {"Add", "Mul", "And", "Or", "Xor", "Equal", "Min", "Max", "Sum"}
INERT = {"allowzero", "stash_type", "noop_with_empty_axes", "storage_order", "saturate", "momentum"}
TEXTS = {b"none": b"tanh", b"tanh": b"none", b"nearest": b"linear", b"linear": b"nearest"}


@dataclass(frozen=True)
class Mutant:
    """`nodes` are those that a diagnosis may rightly name."""

    kind: str
    what: str
    nodes: tuple[str, ...]
    change: Callable[[onnx.GraphProto], None]

    def applied_to(self, model: onnx.ModelProto) -> onnx.ModelProto:
        changed = copy.deepcopy(model)
        self.change(changed.graph)
        return changed


def mutants_of(model: onnx.ModelProto) -> Iterator[Mutant]:
    graph = model.graph
    values = (*graph.value_info, *graph.input, *graph.output)
    floats = {v.name for v in values if v.type.tensor_type.elem_type == TensorProto.FLOAT}
    for index, node in enumerate(graph.node):
        name, names = f"{node.op_type} {node.name}", (node.name,)
        for place, attribute in enumerate(node.attribute):
            if attribute.name not in INERT and (other := _other(attribute)) is not None:
                change = partial(_set_attribute, index, place, other)
                yield Mutant("attribute", f"{name}: {attribute.name}={other}", names, change)
        if len(set(node.input) - {""}) > 1 and node.op_type not in COMMUTATIVE:
            yield Mutant("operands", name, names, partial(_swap, index))
        if len(node.output) == 1 and node.input and node.op_type != "Identity":
            yield Mutant("dropped node", name, names, partial(_drop, index))
        if node.output[0] in floats:
            names = (node.name, f"{node.name}_narrow", f"{node.name}_wide")
            yield Mutant("float16", name, names, partial(_through_float16, index))
    for index, tensor in enumerate(graph.initializer):
        if tensor.data_type == TensorProto.FLOAT:
            readers = tuple(node.name for node in graph.node if tensor.name in node.input)
            yield Mutant("weight", tensor.name, readers, partial(_rescale, index))


def _other(attribute: onnx.AttributeProto) -> object:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, float):
        return value * (10 if attribute.name == "epsilon" else 1.01)
    if isinstance(value, int):
        return 1 - value if value in (0, 1) else value - 1
    if isinstance(value, list) and len(value) > 1 and isinstance(value[0], int):
        if attribute.name == "perm":
            return [*value[:-2], value[-1], value[-2]]
        half = len(value) // 2
        if attribute.name == "pads" and value[0]:  # the same amount, moved to one side
            return [0, *value[1:half], value[half] + value[0], *value[half + 1 :]]
        return [value[0] + 1, *value[1:]]
    return TEXTS.get(value) if isinstance(value, bytes) else None


def _set_attribute(index: int, place: int, value: object, graph: onnx.GraphProto) -> None:
    attribute = graph.node[index].attribute[place]
    attribute.CopyFrom(helper.make_attribute(attribute.name, value))


def _swap(index: int, graph: onnx.GraphProto) -> None:
    inputs = graph.node[index].input
    inputs[-2], inputs[-1] = inputs[-1], inputs[-2]


def _drop(index: int, graph: onnx.GraphProto) -> None:
    node = graph.node[index]
    node.op_type = "Identity"
    del node.input[1:], node.attribute[:]


def _through_float16(index: int, graph: onnx.GraphProto) -> None:
    node = graph.node[index]
    result, node.output[0] = node.output[0], f"{node.output[0]}_exact"
    half = f"{result}_half"
    narrow = helper.make_node("Cast", node.output[:1], [half], f"{node.name}_narrow", to=10)
    wide = helper.make_node("Cast", [half], [result], f"{node.name}_wide", to=1)
    graph.node.insert(index + 1, wide)
    graph.node.insert(index + 1, narrow)


def _rescale(index: int, graph: onnx.GraphProto) -> None:
    tensor = graph.initializer[index]
    array = numpy_helper.to_array(tensor) * np.float32(1.001)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(array), tensor.name))
