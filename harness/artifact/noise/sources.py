"""Finding the nodes that draw noise."""

from collections.abc import Iterable

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from harness.artifact import graphs
from harness.core.wording import claim
from harness.model.noise.streams import Family

FAMILIES: dict[str, Family] = {
    **dict.fromkeys(("RandomUniform", "RandomUniformLike", "Bernoulli", "Dropout"), "uniform"),
    **dict.fromkeys(("RandomNormal", "RandomNormalLike"), "normal"),
    "Multinomial": "categorical",
}


def has_noise(model: ir.Model) -> bool:
    return bool(_random(model.graph.all_nodes()) or _in_functions(model))


def sources_of(model: ir.Model) -> list[ir.Node]:
    """In the graph's order. Functions are inlined for this, if they have any."""
    if _in_functions(model):
        InlinePass()(model)
    return _random(model.graph.all_nodes())


def describe(node: ir.Node) -> str:
    return f'{node.op_type} "{node.name or node.outputs[0].name}"'


def input_of(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def expose(model: ir.Model, sources: Iterable[ir.Node]) -> list[tuple[int, int | None]]:
    """Add outputs. For each source, the place of what it drew, and of its probabilities."""
    outputs, names = model.graph.outputs, graphs.names_in(model)

    def place(value: ir.Value) -> int:
        node = ir.node("Identity", [value], outputs=[ir.Value(name=claim("drawn", names))])
        model.graph.append(node)
        outputs.append(node.outputs[0])
        return len(outputs) - 1

    places: list[tuple[int, int | None]] = []
    for node in sources:
        is_dropout = node.op_type == "Dropout"
        if is_dropout:
            node.resize_outputs(2)
            node.outputs[1].name = node.outputs[1].name or claim("mask", names)
        has_odds = node.op_type in ("Dropout", "Bernoulli", "Multinomial")
        odds = input_of(node, int(is_dropout)) if has_odds else None
        places.append((place(node.outputs[-1]), None if odds is None else place(odds)))
    return places


def _in_functions(model: ir.Model) -> bool:
    return any(_random(function.all_nodes()) for function in model.functions.values())


def _random(nodes: Iterable[ir.Node]) -> list[ir.Node]:
    return [n for n in nodes if not n.domain and n.op_type in FAMILIES and not _is_off(n)]


def _is_off(node: ir.Node) -> bool:
    if node.op_type != "Dropout":
        return False
    ratio, training = input_of(node, 1), input_of(node, 2)
    switches = (ir.convenience.get_const_tensor(value) for value in (ratio, training) if value)
    return training is None or any(s is not None and not s.numpy().any() for s in switches)
