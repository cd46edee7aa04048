"""Taking the fake weights out of an export, and putting real ones in by name."""

from collections.abc import Mapping
from typing import Any, cast

import onnx_ir as ir
import torch

from harness.artifact import graphs
from harness.artifact.checkpoints.keys import Need
from harness.artifact.checkpoints.matching import match_exactly
from harness.artifact.checkpoints.source import Saved, in_memory
from harness.artifact.storage.tensors import Streamed
from harness.core.arrays import numpy_dtype
from harness.core.schema import UNMATCHED
from harness.model import compat
from harness.model.loading import Model
from harness.model.slots import view_id


def detach_fakes(graph: ir.Model, model: Model) -> dict[str, list[str]]:
    """Turn each fake initializer into a graph input, and return all the names of each."""
    by_view = {view_id(weight.tensor): weight for weight in model.weights}
    found: dict[ir.Value, tuple[str, ...]] = {}
    for name, value in list(graph.graph.initializers.items()):
        tensor = value.meta.get(compat.FAKE_TENSOR)
        if tensor is None:
            continue
        del graph.graph.initializers[name]
        value.const_value = None
        if value.uses() or value.is_graph_output():
            graph.graph.inputs.append(value)
            weight = by_view.get(view_id(tensor)) or model.weights_by_name.get(name)
            found[value] = weight.names if weight else (name,)
    # The exporter makes up a name for a tensor that is kept in a list or a dict.
    taken = {str(value.name) for value in (*graph.graph.inputs, *graph.graph.outputs)}
    unnamed = {value: names[0] for value, names in found.items() if value.name not in names}
    graphs.rename(graph, {v: name for v, name in unnamed.items() if name not in taken})
    return {str(value.name): list(names) for value, names in found.items()}


def needs_of(graph: ir.Model, pending: Mapping[str, list[str]]) -> dict[str, Need]:
    """What each pending weight must be like. One that is no graph input is left out."""
    ports = (graphs.port(value, UNMATCHED) for value in graph.graph.inputs)
    return {
        port.name: Need(tuple(pending[port.name]), str(port.dtype), cast(Any, port.shape or ()))
        for port in ports
        if port.name in pending
    }


def own_weights(
    graph: ir.Model, pending: Mapping[str, list[str]], module: torch.nn.Module
) -> tuple[dict[str, ir.TensorProtocol], dict[str, str]]:
    """The module's tensor for each pending weight, and by name why it has none for the rest."""
    needs = needs_of(graph, pending)
    match = match_exactly(in_memory("the model", module), needs)
    absent = {name: "is not a graph input" for name in pending if name not in needs}
    return as_tensors(match.tensors), match.problems | absent


def as_tensors(saved: Mapping[str, Saved]) -> dict[str, ir.TensorProtocol]:
    return {
        name: Streamed(
            tensor.pieces, ir.DataType.from_numpy(numpy_dtype(tensor.dtype)), tensor.shape
        )
        for name, tensor in saved.items()
    }
