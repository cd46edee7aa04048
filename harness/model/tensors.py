"""Tensors as the numpy arrays that an ONNX graph takes and gives, and back."""

import ml_dtypes
import numpy as np
import torch

from harness.core.arrays import Array

_HUGE_PAGES_FROM = 4 * 2**20  # bytes, as in numpy
_ALIGNMENT = 64  # as in torch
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


def why_not_an_array(tensor: torch.Tensor) -> str | None:
    if tensor.is_nested or tensor.is_quantized:
        return "a nested tensor" if tensor.is_nested else "a quantized tensor"
    if tensor.layout != torch.strided:
        return f"sparse ({tensor.layout}; call to_dense())"
    name = str(tensor.dtype.to_real() if tensor.is_complex() else tensor.dtype).partition(".")[2]
    return None if hasattr(ml_dtypes, name) or name in np.sctypeDict else f"of {tensor.dtype}"


def snapshot(value: torch.Tensor | bool | int | float) -> Array:
    """A copy that later calls of the model cannot change."""
    return np.array(view_as_array(value), order="C")


def describe_as_array(tensor: torch.Tensor) -> tuple[str, tuple[int, ...]]:
    """The dtype and shape that `view_as_array` gives, without reading the tensor."""
    dtype, shape = tensor.dtype, tuple(tensor.shape)
    if dtype.is_complex:
        dtype, shape = dtype.to_real(), (*shape, 2)
    return str(dtype).removeprefix("torch."), shape


def as_tensor(array: Array, like: torch.Tensor | None = None) -> torch.Tensor:
    """A copy, in the dtype and on the device of `like`. Without it, bfloat16 becomes float32."""
    is_foreign = hasattr(ml_dtypes, array.dtype.name)
    tensor = torch.from_numpy(np.array(array, np.float32 if is_foreign else None, order="C"))
    if like is None:
        return tensor
    if like.is_complex():
        tensor = torch.complex(*tensor.double().unbind(-1))
    return tensor.to(like.device, like.dtype)


def quick_copy(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """For a tensor that is never resized. Copying a large one is mostly page faults, and numpy
    asks Linux for huge pages where torch does not."""
    dtype = dtype or tensor.dtype
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    size = tensor.numel() * dtype.itemsize if is_plain and tensor.is_cpu else 0
    if size < _HUGE_PAGES_FROM or tensor.is_nested:
        return tensor.to(dtype, copy=True)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    strides = torch.empty_like(tensor, device="meta").stride()
    blank = torch.from_numpy(memory[start : start + size]).view(dtype)
    return blank.as_strided(tensor.shape, strides).copy_(tensor)
