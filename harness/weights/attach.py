"""Taking the fake weights out of an export, and putting real ones in by name."""

from collections.abc import Mapping

import onnx_ir as ir
import torch

from harness import artifact, compat
from harness.arrays import Array, same_bits, view_as_array
from harness.errors import UsageError
from harness.model.loading import Model
from harness.model.slots import tensor_slots, view_id

Checkpoint = Mapping[str, torch.Tensor]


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
    artifact.rename(graph, {v: name for v, name in unnamed.items() if name not in taken})
    return {str(value.name): list(names) for value, names in found.items()}


def read_checkpoint(checkpoint: object) -> Checkpoint:
    if isinstance(checkpoint, torch.nn.Module):
        return tensor_slots(checkpoint)
    if isinstance(checkpoint, Mapping):
        return checkpoint
    raise UsageError(
        "The checkpoint must be a dict from names to tensors, or a module; "
        f"got {type(checkpoint).__name__}. Load a file with torch.load first."
    )


def attach(
    graph: ir.Model, pending: Mapping[str, list[str]], checkpoint: Checkpoint
) -> dict[str, str]:
    """Attach every pending weight. If any cannot be, attach none and return why, by name."""
    inputs = {value.name: value for value in graph.graph.inputs}
    arrays, problems = {}, {}
    for name, aliases in pending.items():
        found = (
            _look_up(inputs[name], aliases, checkpoint)
            if name in inputs
            else "is not a graph input"
        )
        if isinstance(found, str):
            problems[name] = found
        else:
            arrays[name] = found
    if not problems:
        for name, array in arrays.items():
            artifact.embed(graph, inputs[name], array)
    return problems


def _look_up(value: ir.Value, aliases: list[str], checkpoint: Checkpoint) -> Array | str:
    present = [alias for alias in aliases if alias in checkpoint]
    if not present:
        others = [alias for alias in aliases if alias != value.name]
        return "is missing" + (f", also as {', '.join(others)}" if others else "")
    for alias in present:
        tensor = checkpoint[alias]
        if not isinstance(tensor, torch.Tensor) or tensor.is_meta or compat.is_fake(tensor):
            return "is not a tensor with data"
    first, *others_found = (view_as_array(checkpoint[alias]) for alias in present)
    if not all(same_bits(first, other) for other in others_found):
        return f"is tied, but {' and '.join(present)} hold different values"
    assert value.dtype is not None
    given, wanted = (
        f"{first.dtype}{list(first.shape)}",
        f"{value.dtype.numpy()}{list(value.shape or ())}",
    )
    return first if given == wanted else f"is {given}, but the graph needs {wanted}"
