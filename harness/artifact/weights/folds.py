"""Batch norms that an exporter has folded away, as is usual for inference."""

from collections import defaultdict
from typing import Any

import numpy as np
import onnx_ir as ir
from torch import nn

from harness.artifact.storage.tensors import read, stored_tensors
from harness.artifact.weights.account import WeightMap
from harness.model.tensors import view_as_array
from harness.verdict.constants import COARSE
from harness.verdict.weights import is_near

_OWN = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")


def folded_norms(module: nn.Module, graph: ir.Model, weights: WeightMap) -> list[set[str]]:
    """For each, its weights' names, and those of the layer whose stored weight it has scaled."""
    stored = {name for entry in weights.entries if entry.copies for name in entry.names}
    by_shape = defaultdict(list)
    for _, tensor in stored_tensors(graph):
        by_shape[tensor.shape.numpy()].append(tensor)
    folds, layers = [], list[tuple[str, Any]]()
    for name, part in module.named_modules():
        if getattr(getattr(part, "weight", None), "ndim", 0) > 1:
            layers.append((name, part))
        elif getattr(part, "running_var", None) is not None and not part.training:
            folds.append((name, part, len(layers)))
    found = []
    for name, norm, place in folds:
        if f"{name}.running_var" in stored and f"{name}.running_mean" in stored:
            continue
        nearest = (*layers[:place][::-1], *layers[place:])
        scaled = (
            n
            for n, layer in nearest
            if f"{n}.weight" not in stored and _is_scaled(layer, norm, by_shape)
        )
        owners = filter(None, (name, next(scaled, None)))
        found.append({f"{owner}.{own}" for owner in owners for own in _OWN})
    return found


def _is_scaled(layer: Any, norm: Any, by_shape: dict[Any, list[ir.TensorProtocol]]) -> bool:
    weight, variance = view_as_array(layer.weight), view_as_array(norm.running_var)
    axis = int(getattr(layer, "transposed", False))
    if weight.shape[axis] != variance.size:
        return False
    gain = 1 if norm.weight is None else view_as_array(norm.weight)
    scale = gain / np.sqrt(variance + getattr(norm, "eps", 1e-5))
    wanted = weight * scale.reshape(-1, *[1] * (weight.ndim - 1 - axis))
    return any(is_near(wanted, read(t), COARSE) for t in by_shape[weight.shape])
