"""Sparse tensors, which onnx-ir drops or refuses, as the dense ones that they stand for."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

_MOST_ELEMENTS = 2**28


def densify(model: onnx.ModelProto, folder: Path) -> onnx.ModelProto:
    """In place. `folder` has any external data."""
    _in_graph(model.graph, folder)
    for function in model.functions:
        _in_nodes(function.node, folder)
    return model


def _in_graph(graph: onnx.GraphProto, folder: Path) -> None:
    graph.initializer.extend(_dense(sparse, folder) for sparse in graph.sparse_initializer)
    graph.ClearField("sparse_initializer")
    _in_nodes(graph.node, folder)


def _in_nodes(nodes: Iterable[onnx.NodeProto], folder: Path) -> None:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                _in_graph(attribute.g, folder)
            elif attribute.type == attribute.SPARSE_TENSOR and node.op_type == "Constant":
                dense = _dense(attribute.sparse_tensor, folder)
                attribute.CopyFrom(onnx.helper.make_attribute("value", dense))


def _dense(sparse: onnx.SparseTensorProto, folder: Path) -> onnx.TensorProto:
    if math.prod(sparse.dims) > _MOST_ELEMENTS:
        raise ValueError(f"a sparse tensor stands for over {_MOST_ELEMENTS:,} elements")
    values, places = (
        numpy_helper.to_array(t, str(folder)) for t in (sparse.values, sparse.indices)
    )
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense.flat[places if places.ndim == 1 else np.ravel_multi_index(places.T, dense.shape)] = values
    return numpy_helper.from_array(dense, sparse.values.name)
