"""A file's own graph in float32, with its rounding taken out, and with that rounding emulated."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from harness.artifact.storage.tensors import read
from harness.core.arrays import Array
from harness.precision.building import Builder, pass_on
from harness.precision.dequantizing import Rounding, Unrounded, dequantize
from harness.precision.real_half import HALF, MOVING, PRODUCTS, compute_in_float, infer_types
from harness.precision.restoring import Restored
from harness.reference.operands import Clamp, moments_of
from harness.verdict.constants import FEW
from harness.verdict.weights import Rounded, as_stored

_FLOAT = ir.DataType.FLOAT
_BIASED = "Add", "Gemm", "Conv"
Fetch = Callable[[Sequence[ir.Value]], Sequence[Any]]


def unrounded(model: ir.Model, keeps_ports: bool, assumed: str | None = None) -> Unrounded:
    """Its stored tensors wait for `put_back`. With `assumed`, a float32 graph is taken to be run in
    "half" or with "tf32". Raises UnsupportedError."""
    infer_types(model)
    for node in model.graph.all_nodes():
        fill = node.attributes.get_tensor("value") if node.op_type == "ConstantOfShape" else None
        if fill is not None and fill.dtype in HALF:  # so that it is restored like any other
            result = Builder(model).after(node).op("Expand", fill.numpy(), node.inputs[0])
            pass_on(node.outputs[0], result, list(node.outputs[0].uses()))
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    common.RemoveInitializersFromInputsPass()(model)
    model.ir_version = max(model.ir_version, 4)  # before it, an initializer is an input too
    dequantize(graph := Unrounded(model))
    _drop_what_is_unused(model)
    is_quantized = bool(graph.stored)
    _widen(graph, keeps_ports, assumed)
    for node in model.graph.all_nodes() if is_quantized else ():
        for bias in node.inputs[2 * (node.op_type != "Add") :] if node.op_type in _BIASED else ():
            tensor = bias.const_value if bias and bias not in graph.stored else None
            if bias and tensor and tensor.dtype == _FLOAT and len(tensor.shape) == 1 < tensor.size:
                graph.stored[bias] = partial(_as_a_bias, tensor)
    return graph


def _as_a_bias(tensor: ir.TensorProtocol) -> Rounded:
    """It is not rounded, but a quantizer may have corrected it."""
    return as_stored(read(tensor))._replace(is_quantized=True)


def _widen(graph: Unrounded, keeps_ports: bool, assumed: str | None) -> None:
    model, builder = graph.model, Builder(graph.model)
    ports = {v: v.dtype for v in (*model.graph.inputs, *model.graph.outputs) if v.dtype in HALF}
    types = {v.dtype for part in model.graphs() for v in part.initializers.values()}
    usual = next((half for half in HALF if half in types), HALF[0] if assumed == "half" else None)

    def widen(value: ir.Value, rounds: bool = True) -> None:
        dtype = usual if assumed == "half" and value.dtype == _FLOAT else value.dtype
        if dtype in HALF and rounds:
            digits = ml_dtypes.finfo(dtype.numpy()).nmant + 1
            graph.roundings.setdefault(value, Rounding(None, digits, dtype == HALF[0]))
        if value.dtype in HALF:
            value.dtype = _FLOAT

    for part in model.graphs():
        for value in (v for v in part.initializers.values() if v not in graph.stored):
            assert value.const_value is not None
            tensor, dtype = value.const_value, value.dtype if value.dtype in HALF else None
            if value.dtype == _FLOAT and usual:  # a folded cast leaves it wide, and still rounded
                array = read(tensor)
                with np.errstate(over="ignore"):
                    dtype = usual if (array.astype(usual.numpy()) == array).all() else None
            if dtype and tensor.size:
                graph.stored[value] = partial(
                    lambda t, d: as_stored(read(t), d.numpy()), tensor, dtype
                )
            elif dtype:
                value.const_value = ir.tensor(read(tensor).astype(np.float32), name=value.name)
            widen(value, rounds=False)
        for value in part.inputs:
            widen(value)
        for node in part:
            compute_in_float(node)
            for value in node.outputs:
                widen(value, node.op_type not in MOVING or node.op_type == "Identity")
            if assumed == "tf32" and any(kind in node.op_type for kind in PRODUCTS):
                operands = (v for v in node.inputs[:3] if v and v.dtype == _FLOAT)
                graph.roundings |= dict.fromkeys(operands, Rounding(digits=11))
    for value, dtype in ports.items() if keeps_ports else ():
        uses, maker = list(value.uses()), value.producer()
        if maker is None:
            pass_on(value, builder.before(model.graph[0]).op("Cast", value, to=int(_FLOAT)), uses)
            value.type = ir.TensorType(dtype)
            graph.roundings.pop(value, None)
        else:
            pass_on(value, narrow := builder.after(maker).op("Cast", value, to=int(dtype)), [])
            narrow.type = ir.TensorType(dtype)


def put_back(graph: Unrounded, arrays: Mapping[ir.Value, Array]) -> None:
    for value, array in arrays.items():
        value.const_value = ir.Tensor(np.asarray(array, np.float32), name=value.name)
        value.type, value.shape = ir.TensorType(_FLOAT), ir.Shape(array.shape)


def restore_clamps(graph: Unrounded, clamps: Sequence[Clamp], fetch: Fetch) -> None:
    """A quantizer deletes a Relu or a Clip, and leaves its work to the range of the value. So where
    the model clamps that very value, and the range lies within the bound, the bound is put back."""
    builder, added = Builder(graph.model), {}
    lows, highs = {clamp.low for clamp in clamps}, {clamp.high for clamp in clamps}
    for marked, (grid, *_) in graph.roundings.items():
        marker = marked.producer()
        value = marker.inputs[0] if marker and grid and grid.scale.size == 1 else None
        if value and grid and (maker := value.producer()) and maker.op_type not in ("Relu", "Clip"):
            (low, high), step = map(float, grid.range), abs(float(grid.scale))
            low = max(bound for bound in (*lows, -np.inf) if bound <= low + step)
            high = min(bound for bound in (*highs, np.inf) if bound >= high - step)
            if (
                (low, high) != (-np.inf, np.inf)
                and maker.graph is graph.model.graph
                and maker.outputs[0] not in graph.roundings.keys() - {value}
                and marker
            ):
                # To begin with all are put back, since each value depends on those before it.
                clipped = builder.after(maker).clip(value, low, high)
                marker.replace_input_with(0, clipped)
                added[value] = marker, low, high
    for (value, (marker, low, high)), array in zip(
        added.items(), fetch([*added]) if added else (), strict=True
    ):
        theirs, maker = moments_of(array), value.producer()
        gaps = {
            np.abs(clamp.moments - theirs).max() / max(theirs[2], 1e-30): clamp for clamp in clamps
        }
        marker.replace_input_with(0, value)
        if maker and min(gaps) < FEW / 2:
            own = gaps[min(gaps)]
            low, high = (
                own.low if own.low <= low else -np.inf,
                own.high if own.high >= high else np.inf,
            )
            is_relu = (low, high) == (0, np.inf)
            after = builder.after(maker)
            clipped = after.op("Relu", value) if is_relu else after.clip(value, low, high)
            pass_on(value, clipped, [(marker, 0)])
    _drop_what_is_unused(graph.model)


def doubts_of(restored: Mapping[ir.Value, Restored]) -> dict[ir.Value, Array]:
    doubts = {value: one.doubt for value, one in restored.items() if value.uses()}
    return {value: doubt for value, doubt in doubts.items() if doubt is not None and doubt.any()}


def _drop_what_is_unused(model: ir.Model) -> None:
    """onnx-ir's own pass also drops optional outputs, on which some kernels go by."""
    for graph in reversed(list(model.graphs())):
        for node in reversed(graph):
            if not any(value.uses() or value.is_graph_output() for value in node.outputs):
                graph.remove(node, safe=True)
        for name, value in list(graph.initializers.items()):
            if not (value.uses() or value.is_graph_output()):
                del graph.initializers[name]
