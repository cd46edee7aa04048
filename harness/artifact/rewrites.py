"""Rewrites that leave a graph's meaning alone, and change what onnxruntime does with it."""

from collections.abc import Collection, Iterator

import onnx
import onnx_ir as ir

from harness.artifact import graphs
from harness.core.errors import UsageError
from harness.core.wording import claim

Edge = tuple[str, str]  # the operators of a node, and of one that reads its result
INNER_SHAPES = "each inner value", "unknown"
# Types that hold every value of the first, or for the last in each row nearly every.
WIDER = {
    "bool": ("int32", "float"),
    **dict.fromkeys(("int8", "uint8", "int16", "uint16"), ("int32", "int64", "float")),
    **dict.fromkeys(("int32", "uint32"), ("int64", "double", "float")),
    "uint64": ("int64",),
    "int64": ("double", "int32", "float"),
    **dict.fromkeys(("float16", "bfloat16"), ("float",)),
    "float": ("double",),
}


def edges_of(model: ir.Model) -> list[Edge]:
    return list(dict.fromkeys(edge for edge, _, _ in _reads(model)))


def keep_apart(model: ir.Model, edge: Edge) -> None:
    """Through a Concat or a Max of the value alone, which no fusion matches across. onnxruntime
    would remove an Identity, or a Reshape to the same shape."""
    names = graphs.names_in(model)
    for _, node, index in [read for read in _reads(model) if read[0] == edge]:
        value = node.inputs[index]
        assert value is not None
        if isinstance(value.type, ir.SequenceType | ir.OptionalType):
            continue
        operator, attributes = ("Concat", {"axis": 0}) if value.shape else ("Max", {})
        same = _before(node, operator, [value], attributes, names)
        same.type, same.shape = value.type, value.shape
        node.replace_input_with(index, same)


def declare(model: ir.Model, port: str, shape: str) -> None:
    """`shape` is as in `[batch; ?; 4]`. Those of inner values are dropped: they may have the same
    flaw, and onnxruntime infers them anyway."""
    ports = {*model.graph.inputs, *model.graph.outputs}
    for value in (v for node in model.graph.all_nodes() for v in node.outputs):
        value.shape = value.shape if value.is_graph_output() else None
    sizes = filter(None, shape.strip("[]").split("; "))
    dims = [
        int(d) if d.isdecimal() else f"{port}_size{n}" if d == "?" else d
        for n, d in enumerate(sizes)
    ]
    for value in (value for value in ports if value.name == port):
        value.shape = ir.Shape(dims)


def narrow_types(model: ir.Model, node_name: str) -> tuple[str, list[str]]:
    """The node's operator, and the types of its inputs that have a wider one."""
    graphs.infer_types(model)
    nodes = (node for node in model.graph.all_nodes() if node.name == node_name)
    if (node := next(nodes, None)) is None:
        return "", []
    types = (value.dtype.name.lower() for value in node.inputs if value and value.dtype)
    return node.op_type, [name for name in dict.fromkeys(types) if name in WIDER]


def widen(model: ir.Model, operators: Collection[str], narrow: str, wide: str) -> None:
    """Compute each such node in another type, between casts."""
    if wide not in WIDER.get(narrow, ()):
        raise UsageError(f"The recipe cannot run a node on {wide} in place of {narrow}.")
    old, new = ir.DataType[narrow.upper()], ir.DataType[wide.upper()]
    graphs.infer_types(model)
    names = graphs.names_in(model)
    for node in [n for n in model.graph.all_nodes() if not n.domain and n.op_type in operators]:
        schema = onnx.defs.get_schema(node.op_type, model.opset_imports[""])
        allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
        changed = set()
        for index, value in enumerate(node.inputs):
            variable = schema.inputs[min(index, len(schema.inputs) - 1)].type_str
            if value and value.dtype == old and f"tensor({wide})" in allowed.get(variable, ()):
                node.replace_input_with(index, _before(node, "Cast", [value], {"to": new}, names))
                changed.add(variable)
        for index, result in enumerate(node.outputs):
            if schema.outputs[min(index, len(schema.outputs) - 1)].type_str in changed:
                _cast_back(node, result, old, new, names)


def _cast_back(
    node: ir.Node, result: ir.Value, old: ir.DataType, new: ir.DataType, names: set[str]
) -> None:
    back = ir.Value(type=ir.TensorType(old), shape=result.shape)
    result.replace_all_uses_with(back, replace_graph_outputs=True)
    name, result.name, result.type = result.name, claim("wide", names), ir.TensorType(new)
    back.name = name
    cast = ir.node("Cast", [result], {"to": int(old)}, outputs=[back], name=claim("fix", names))
    node.append(cast)


def _before(
    node: ir.Node,
    operator: str,
    inputs: list[ir.Value],
    attributes: dict[str, int],
    names: set[str],
) -> ir.Value:
    result = ir.Value(name=claim(f"{inputs[0].name}_{operator}", names))
    plain = {name: int(number) for name, number in attributes.items()}
    if operator == "Cast":
        result.dtype = ir.DataType(plain["to"])
    node.prepend(ir.node(operator, inputs, plain, outputs=[result], name=f"node_{result.name}"))
    return result


def _reads(model: ir.Model) -> Iterator[tuple[Edge, ir.Node, int]]:
    for node in model.graph.all_nodes():
        for index, value in enumerate(node.inputs):
            if value and (maker := value.producer()) and maker.op_type != "Constant":
                yield (maker.op_type, node.op_type), node, index
