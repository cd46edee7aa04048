"""Tensors as the numpy arrays that an ONNX graph takes and gives."""

import hashlib
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
import torch

Array = npt.NDArray[Any]

_SAME_WIDTH = {1: torch.uint8, 2: torch.int16}


def view_as_array(value: torch.Tensor | bool | int | float) -> Array:
    """Shares memory where it can. Complex values get a last axis of 2, as in a graph."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    tensor = value.detach().cpu().resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    name = str(tensor.dtype).removeprefix("torch.")
    if hasattr(ml_dtypes, name):
        return (
            tensor.view(_SAME_WIDTH[tensor.element_size()]).numpy().view(getattr(ml_dtypes, name))
        )
    return tensor.numpy()


def snapshot(value: torch.Tensor | bool | int | float) -> Array:
    """A copy that later calls of the model cannot change."""
    return np.array(view_as_array(value), order="C")


def raw_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def same_bits(left: Array, right: Array) -> bool:
    if left.shape != right.shape or left.dtype != right.dtype:
        return False
    return np.array_equal(raw_bytes(left), raw_bytes(right))


def digest(array: Array) -> str:
    """Of the dtype and the elements in order, whatever the shape."""
    return f"{array.dtype}:{hashlib.sha256(raw_bytes(array).data).hexdigest()}"


def describe_as_array(tensor: torch.Tensor) -> tuple[str, tuple[int, ...]]:
    """The dtype and shape that `view_as_array` gives, without reading the tensor."""
    dtype, shape = tensor.dtype, tuple(tensor.shape)
    if dtype.is_complex:
        dtype, shape = dtype.to_real(), (*shape, 2)
    return str(dtype).removeprefix("torch."), shape
