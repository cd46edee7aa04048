"""Graphs that show what a file's rounding does, in float32 and with no limit to the exponent.

Each takes one more input, by which all steps are stretched, so that each run rounds another way.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from harness.core.arrays import Array
from harness.precision.building import Builder, pass_on
from harness.precision.dequantizing import Rounding, Unrounded
from harness.precision.float32 import put_back
from harness.precision.restoring import Restored
from harness.verdict.weights import Rounded

STRETCH, ROOM = "onnx_parity_stretch", "onnx_parity_room"  # the second widens each fixed range
_DECISIONS = {
    *("ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "Round", "Floor", "Ceil", "Sign"),
    *("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "Hardmax", "MoE"),
}
_HUGE = 1e30  # a greater number would overflow on the way, and is a mask's fill


def emulate(graph: Unrounded, restored: Mapping[ir.Value, Restored]) -> bool:
    """Whether the graph takes decisions on what it has rounded."""
    builder, inexact = Builder(graph.model), _inexact(graph.model)
    stretch, room = _add_inputs(graph.model)

    def meets_data(value: ir.Value) -> bool:
        results = (result for reader in value.consumers() for result in reader.outputs)
        return value in inexact or value.is_graph_output() or not inexact.isdisjoint(results)

    decides = any(
        (node.op_type in _DECISIONS or (node.op_type == "Cast" and not _is_float(node.outputs[0])))
        and not inexact.isdisjoint(node.inputs)
        for node in graph.model.graph.all_nodes()
    )
    for value in (value for value in restored if meets_data(value)):
        put_back(graph, {value: _plainly_rounded(restored[value].values, graph.stored[value]())})
    for value, rounding in graph.roundings.items():
        if value.graph is not None and (rounding.grid or meets_data(value)):
            uses = list(value.uses())
            _start_after(builder, value)
            rounded, node = _rounded(builder, value, rounding, stretch, room), value.producer()
            if decides and rounding.digits and not rounding.grid:
                rounded = _untied(builder, value, rounded, stretch)
            if node and node.op_type == "CumSum":  # each sum inherits the errors before it
                errors = builder.op("Sub", rounded, value)
                ways = {name: one.value for name, one in node.attributes.items()}
                rounded = builder.op(
                    "Add", rounded, builder.op("CumSum", errors, node.inputs[1], **ways)
                )
            pass_on(value, rounded, uses)
    return decides


def shake(model: ir.Model, doubts: Mapping[ir.Value, Array]) -> None:
    """Each run moves these tensors elsewhere within their doubt."""
    builder, (stretch, _), chance = Builder(model), _add_inputs(model), np.random.default_rng(0)
    for value, doubt in doubts.items():
        uses, phases = list(value.uses()), chance.uniform(0, 1e3, doubt.shape).astype(np.float32)
        _start_after(builder, value)
        sign = builder.op("Sign", builder.op("Sin", builder.op("Mul", stretch, phases)))
        pass_on(value, builder.op("Add", value, builder.op("Mul", sign, doubt)), uses)


def _add_inputs(model: ir.Model) -> list[ir.Value]:
    added = [ir.val(name, ir.DataType.FLOAT, []) for name in (STRETCH, ROOM)]
    model.graph.inputs.extend(added)
    return added


def _start_after(builder: Builder, value: ir.Value) -> None:
    assert value.graph is not None
    if node := value.producer():
        builder.after(node)
    else:
        builder.before(value.graph[0])


def _inexact(model: ir.Model) -> set[ir.Value | None]:
    """What comes of float inputs or of weights. A position, and what is computed from it alone,
    is exact in PyTorch until it meets those, so to round it sooner is a fault."""
    found: set[ir.Value | None] = {v for g in model.graphs() for v in g.inputs if _is_float(v)}
    for node in model.graph.all_nodes():
        shapes = (v.const_value.shape for v in node.inputs if v and v.const_value is not None)
        has_weights = any(sum(size > 1 for size in shape.numpy()) > 1 for shape in shapes)
        is_flow = node.op_type in ("If", "Loop", "Scan")
        if has_weights or is_flow or not found.isdisjoint(node.inputs):
            found.update(value for value in node.outputs if _is_float(value))
    return found


def _is_float(value: ir.Value) -> bool:
    is_size = (node := value.producer()) and node.op_type in ("Shape", "Size")
    return not is_size and (value.dtype is None or value.dtype.is_floating_point())


def _plainly_rounded(ours: Array, stored: Rounded) -> Array:
    """Neither cut off nor flushed, unless it is a mask's fill."""
    with np.errstate(all="ignore"):
        rounded = ours + np.nan_to_num(stored.values - ours).clip(-stored.error, stored.error)
    return np.where((stored.ends < 0) & (ours < -(2**16)), stored.values, rounded)


def _rounded(
    builder: Builder, value: ir.Value, rounding: Rounding, stretch: ir.Value, room: ir.Value
) -> ir.Value:
    op, (grid, digits, has_subnormals) = builder.op, rounding
    if grid:
        low, high = (np.asarray(end, np.float32) for end in grid.range)
        value = op("Min", op("Max", value, op("Sub", low, room)), op("Add", high, room))
    if digits:
        # The sum has no room for the low digits.
        shift = op(
            "Mul", builder.clip(value, -_HUGE, _HUGE), op("Mul", stretch, 2.0 ** (24 - digits))
        )
        if has_subnormals:  # which may cost a few digits, and not all
            shift = op("Add", shift, builder.clip(op("Mul", value, 2.0**16), -0.5, 0.5))
        return op("Sub", op("Add", value, shift), shift)
    if grid:
        step = op("Mul", np.abs(grid.scale).astype(np.float32).reshape(grid.scale.shape), stretch)
    else:
        ends = (op(end, op(f"Reduce{end}", value, keepdims=0), 0) for end in ("Max", "Min"))
        step = op("Max", op("Mul", op("Sub", *ends), op("Div", stretch, 255)), 1 / _HUGE)
    return op("Mul", op("Floor", op("Add", op("Div", value, step), 0.5)), step)


def _untied(builder: Builder, value: ir.Value, rounded: ir.Value, stretch: ir.Value) -> ir.Value:
    """Rounding makes a near tie an exact one, where a kernel that keeps more digits may turn it.
    So each run but the first adds back some share of the error, of either sign."""
    op = builder.op
    error = op("Sub", *(builder.clip(side, -_HUGE, _HUGE) for side in (rounded, value)))
    return op("Add", rounded, op("Mul", error, op("Sin", op("Mul", op("Sub", stretch, 1), 100))))
