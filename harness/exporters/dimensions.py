"""The sizes that a graph declares for its inputs and outputs."""

import onnx_ir as ir

from harness.core.errors import UsageError
from harness.model.loading import Model


def declare_dimensions(graph: ir.Model, model: Model) -> None:
    """Name the outputs' axes as the case does, and turn a name such as "3" into that size."""
    for value in graph.graph.outputs:
        axes = model.output_axes.get(str(value.name))
        if not axes or value.shape is None:
            continue
        dims: list[int | str | ir.SymbolicDim] = list(value.shape)
        where = f"{model.case.name}: dynamic_axes: {value.name} has shape {value.shape}"
        for index, name in axes.items():
            if not -len(dims) <= index < len(dims):
                raise UsageError(f"{where}, so it has no axis {index}.")
            if name.isdecimal() and isinstance(dims[index], int) and dims[index] != int(name):
                raise UsageError(f"{where}, so axis {index} cannot be {name}.")
            dims[index] = name
        value.shape = ir.Shape(dims)
    for value in (*graph.graph.inputs, *graph.graph.outputs):
        if value.shape is not None and any(map(_is_number, value.shape)):
            value.shape = ir.Shape([int(str(d)) if _is_number(d) else d for d in value.shape])


def _is_number(dim: int | ir.SymbolicDim) -> bool:
    return not isinstance(dim, int) and str(dim).isdecimal()
