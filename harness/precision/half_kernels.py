"""Where onnxruntime's CUDA provider rounds to half, besides or instead of each node's result."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from harness.precision.building import Builder, pass_on

_RMS_NORM = "Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul"


def inside_fusions(model: ir.Model) -> Iterator[ir.Value]:
    """The values that a fused kernel keeps in float32: those of a norm that is spelled out and has
    a weight, and a product that is then scaled."""
    for node in model.graph.all_nodes():
        chain = _chain(node, len(_RMS_NORM))
        if tuple(n.op_type for n in chain) == _RMS_NORM and chain[4].inputs[0] is node.inputs[0]:
            yield from (inner.outputs[0] for inner in chain[:-1])
            centred = node.inputs[0].producer() if node.inputs[0] else None
            if centred and centred.op_type == "Sub":
                means = (n for n in centred.predecessors() if n.op_type == "ReduceMean")
                yield from (inner.outputs[0] for inner in (centred, *means))
        if node.op_type == "MatMul" and chain[1:] and chain[1].op_type in ("Mul", "Div"):
            scales = chain[1].inputs[chain[1].op_type == "Div" :]
            tensors = (ir.convenience.get_const_tensor(value) for value in scales if value)
            if any(tensor is not None and tensor.size == 1 for tensor in tensors):
                yield node.outputs[0]


def round_inside(node: ir.Node, half: ir.DataType, builder: Builder) -> None:
    """Most kernels keep their sums in float32. These do not."""
    op, source, result = builder.op, node.inputs[0], node.outputs[0]

    def rounded(value: ir.Value) -> ir.Value:
        return op("Cast", op("Cast", value, to=int(half)), to=int(ir.DataType.FLOAT))

    def zeros_like(value: ir.Value) -> ir.Value:
        return op("ConstantOfShape", op("Shape", value))

    uses = list(result.uses())
    if node.op_type == "ReduceMean" and _is_over_rows_or_columns(node):
        builder.after(node)
        count = op("Div", *(op("Cast", op("Size", v), to=1) for v in (source, result)))
        pass_on(result, op("Div", rounded(op("Mul", result, count)), count), uses)
    elif node.op_type.startswith("Skip") and node.op_type.endswith("LayerNormalization"):
        builder.before(node)
        node.replace_input_with(0, total := rounded(op("Add", *node.inputs[:2])))
        node.replace_input_with(1, zeros_like(total))
    elif node.op_type == "CumSum" and not node.attributes.get_int("exclusive", 0):
        for axis in _constants(node.inputs[1]):
            builder.after(node)
            start = zeros_like(op("Gather", result, np.array(0), axis=axis))
            ways = {f"scan_{side}_axes": [axis] for side in ("input", "output")}
            reverse = [node.attributes.get_int("reverse", 0)]
            ways |= {f"scan_{side}_directions": reverse for side in ("input", "output")}
            scan = op(
                "Scan", start, source, body=_adding(half, builder), num_scan_inputs=1, **ways
            ).producer()
            assert scan is not None
            scan.resize_outputs(2)
            scan.outputs[1].name = builder.value("sums").name
            pass_on(result, scan.outputs[1], uses)


def _adding(half: ir.DataType, builder: Builder) -> ir.Graph:
    total, term = (ir.val(str(builder.value("term").name), ir.DataType.FLOAT) for _ in range(2))
    first = ir.node("Add", [total, term], outputs=[builder.value("sum")])
    body = ir.Graph([total, term], [], nodes=[first], name="adding")
    narrow = builder.after(first).op("Cast", first.outputs[0], to=int(half))
    body.outputs.extend(builder.op("Cast", narrow, to=int(ir.DataType.FLOAT)) for _ in range(2))
    return body


def _is_over_rows_or_columns(node: ir.Node) -> bool:
    """Only then does the sum come first, and the division after it."""
    source = node.inputs[0]
    axes = node.attributes.get_ints("axes") or _constants([*node.inputs, None][1])
    rank = (
        len(source.shape)
        if source and source.shape is not None
        else max([0, *axes]) + 2 + len(axes)
    )
    places = sorted(axis % rank for axis in axes)
    return places in ([*range(len(places))], [*range(rank - len(places), rank)])


def _constants(value: ir.Value | None) -> list[int]:
    tensor = ir.convenience.get_const_tensor(value) if value else None
    return [] if tensor is None else tensor.numpy().reshape(-1).tolist()


def _chain(node: ir.Node, most: int) -> list[ir.Node]:
    """It, and each next node for as long as there is only one."""
    chain = [node]
    while len(chain) < most and len(readers := chain[-1].successors()) == 1:
        if chain[-1].outputs[0].is_graph_output():
            break
        chain += readers
    return chain
