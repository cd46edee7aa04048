"""The tensors that a graph stores, and reading them without keeping them in memory."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from harness.core.arrays import Array
from harness.core.errors import UsageError

Pieces = Callable[[], Iterator[Array]]

PIECE_BYTES = 16 * 2**20


class Streamed(ir.LazyTensor):
    """A tensor whose `pieces` give its elements in order, so that it never has to be whole."""

    def __init__(self, pieces: Pieces, dtype: ir.DataType, shape: Sequence[int]) -> None:
        def whole() -> ir.TensorProtocol:
            flat, start = np.empty(math.prod(shape), dtype.numpy()), 0
            for piece in pieces():
                flat[start : start + piece.size] = piece.reshape(-1)
                start += piece.size
            return ir.Tensor(flat.reshape(shape))

        super().__init__(whole, dtype, ir.Shape(shape))
        self.pieces = pieces


def stored_tensors(model: ir.Model) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
    """Initializers and Constant nodes, in subgraphs and functions too."""
    for graph in model.graphs():
        for value in graph.initializers.values():
            if value.const_value is not None:
                yield value, value.const_value
    for body in (model.graph, *(function.graph for function in model.functions.values())):
        for node in ir.traversal.RecursiveGraphIterator(body):
            attribute = node.attributes.get("value") if node.op_type == "Constant" else None
            if attribute is not None and not attribute.is_ref():
                yield node.outputs[0], attribute.as_tensor()


def read(tensor: ir.TensorProtocol) -> Array:
    """An external tensor would keep its file open and mapped; this array does only while alive."""
    return (copy.copy(tensor) if isinstance(tensor, ir.ExternalTensor) else tensor).numpy()


def slices(shape: Sequence[int], itemsize: int) -> Iterator[tuple[Any, ...]]:
    """Indices that cut a tensor into pieces of bounded size, in the order of its elements."""
    size = math.prod(shape) * itemsize
    if size <= PIECE_BYTES:
        yield (...,)
    elif rows := PIECE_BYTES // (size // shape[0]):
        yield from ((slice(start, start + rows),) for start in range(0, shape[0], rows))
    else:
        yield from ((row, *rest) for row in range(shape[0]) for rest in slices(shape[1:], itemsize))


def read_range(path: Path, start: int, stop: int, dtype: np.dtype[Any]) -> Iterator[Array]:
    with path.open("rb") as file:
        file.seek(start)
        for position in range(start, stop, PIECE_BYTES):
            wanted = min(PIECE_BYTES, stop - position)
            if len(data := file.read(wanted)) < wanted:
                raise UsageError(f"{path} became shorter while it was being read.")
            yield np.frombuffer(data, dtype)
