"""Example inputs for an ONNX file: the user's arrays, or ones made from how the graph uses them."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from harness.artifact import graphs
from harness.artifact.weights.layers import constant_of
from harness.core.arrays import Array, is_float, keeps_values
from harness.core.errors import FaultError, UsageError, unknown
from harness.core.project import as_key
from harness.core.schema import Port, Schema
from harness.model.onnx_module import Run
from harness.model.tensors import as_tensor, view_as_array
from harness.precision.real_half import MOVING

_BATCHES, _LENGTHS = (2, 1), (8, 64, 224, 1, 3000, 16000)
_MOST_ELEMENTS = 2**24
_PASSING_ON = {*MOVING, "Cast"} - {"Gather"}


def fitted(given: Mapping[str, Any], schema: Schema) -> dict[str, torch.Tensor]:
    """In the file's order and dtypes. `numpy.savez` calls an array with no name `arr_N`."""
    ports = {as_key(port.name): port for port in schema.inputs}
    ports |= {f"arr_{number}": port for number, port in enumerate(schema.inputs)}
    ports |= {port.name: port for port in schema.inputs}
    found = {}
    for name, value in given.items():
        if (port := ports.get(name) or ports.get(as_key(name))) is None:
            raise unknown("input", name, [port.name for port in schema.inputs])
        array = view_as_array(value) if isinstance(value, torch.Tensor) else np.asarray(value)
        is_number = array.dtype.kind in "biuf"
        if port in found or not is_number or not _is_held(array, port):
            why = (
                "is given twice"
                if port in found
                else f"is {port.dtype}, which cannot hold its values"
            )
            raise UsageError(f"The input {port.name} {why}.")
        found[port] = as_tensor(array.astype(port.dtype))
    for port in (port for port in schema.inputs if port not in found):
        raise UsageError(f"No value is given for the input {port.name}.")
    return {port.name: found[port] for port in schema.inputs}


def _is_held(array: Array, port: Port) -> bool:
    with np.errstate(all="ignore"):
        return keeps_values(array, array.astype(port.dtype))


def made_up(graph: ir.Model, schema: Schema, run: Run) -> dict[str, torch.Tensor]:
    """At the first sizes that the file accepts."""
    values, rows, refusal = graphs.fed_inputs(graph), table_rows(graph), "it is too large"
    tried: list[list[list[int]]] = []
    for length, batch, has_past in product(_LENGTHS, _BATCHES, (True, False)):
        shapes = [
            _shape(*pair, batch, length, has_past)
            for pair in zip(values, schema.inputs, strict=True)
        ]
        if shapes in tried or (tried and sum(map(math.prod, shapes)) > _MOST_ELEMENTS):
            continue
        tried.append(shapes)
        generator = np.random.default_rng(0)
        arrays = {
            port.name: _array(value, port, shape, rows.get(port.name), generator)
            for value, port, shape in zip(values, schema.inputs, shapes, strict=True)
        }
        try:
            run(arrays, "plain")
        except FaultError as fault:
            refusal = fault.finding.headline if len(tried) == 1 else refusal
        else:
            return {name: as_tensor(array) for name, array in arrays.items()}
    raise UsageError(
        f"The file refuses each input that was made up for it ({refusal}). Give it a real one: "
        "as args of the Case, or with --inputs FILE.npz."
    )


def table_rows(graph: ir.Model) -> dict[str, int]:
    """For each input that a Gather takes as its index."""
    rows: dict[str, int] = {}
    for value in graphs.fed_inputs(graph):
        for node, place in _readers(value):
            if node.op_type == "Gather" and place == 1 and (table := constant_of(node.inputs[0])):
                count = table.shape.numpy()[node.attributes.get_int("axis", 0)]
                rows[str(value.name)] = min(count, rows.get(str(value.name), count))
    return rows


def _readers(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """Also through nodes that only rearrange or cast it."""
    waiting, seen = [value], {value}
    while waiting:
        for node, place in waiting.pop().uses():
            yield node, place
            if node.op_type in _PASSING_ON and not place and node.outputs[0] not in seen:
                seen.add(node.outputs[0])
                waiting.append(node.outputs[0])


def _shape(value: ir.Value, port: Port, batch: int, length: int, has_past: bool) -> list[int]:
    """A mask is as long as the past and the present together, which is so if there is no past."""
    sizes = []
    for axis, dim in enumerate(port.shape or ()):
        is_past = "past" in str(dim) and "+" not in str(dim) and not has_past
        guess = (
            0 if is_past else length if axis or len(port.shape or ()) == 1 < length / 8 else batch
        )
        sizes.append(dim if isinstance(dim, int) else _demanded(value, axis) or guess)
    return sizes


def _demanded(value: ir.Value, axis: int) -> int | None:
    """A weight fixes the channels that it reads."""
    for node in value.consumers():
        weight = constant_of(node.inputs[1]) if len(node.inputs) > 1 else None
        shape, is_last = weight.shape.numpy() if weight else (), axis + 1 == len(value.shape or ())
        if node.op_type == "Conv" and axis == 1 and shape:
            return shape[1] * node.attributes.get_int("group", 1)
        if node.op_type in ("MatMul", "Gemm") and is_last and len(shape) == 2:
            return shape[node.attributes.get_int("transB", 0)]
    return None


def _array(
    value: ir.Value, port: Port, shape: list[int], rows: int | None, generator: np.random.Generator
) -> Array:
    name, dtype = port.name.lower(), np.dtype(port.dtype)
    casts = (n.attributes.get_int("to") for n, _ in _readers(value) if n.op_type == "Cast")
    is_mask = "mask" in name or dtype == np.bool_ or (ir.DataType.BOOL in casts and not rows)
    array: Array
    if "position" in name and shape and not is_float(dtype):
        array = np.broadcast_to(np.arange(shape[-1]) % (rows or shape[-1] or 1), shape)
    elif is_mask:
        array = np.ones(shape)
        if len(shape) > 1 and shape[0] > 1:  # the last row is padded
            array[-1, ..., shape[-1] - shape[-1] // 4 :] = 0
    elif is_float(dtype):
        array = generator.standard_normal(shape)
    elif dtype == np.uint8 or rows:
        array = generator.integers(rows or 256, size=shape)
    else:
        array = np.ones(shape) if math.prod(shape) <= 2 else generator.integers(3, size=shape)
    return np.asarray(array).astype(dtype)
