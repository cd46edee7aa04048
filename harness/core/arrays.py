"""Numpy arrays, with the dtypes that ml_dtypes adds. Nothing here needs torch."""

import functools
import hashlib
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

_PIECE = 2**18  # bytes, so that a comparison stays in the cache
_BAND = 16  # columns, so that a copy of a transposed matrix does too


def bytes_of(array: Array) -> memoryview:
    return _as_uint8(array).data


def same_bits(left: Array, right: Array) -> bool:
    if left.shape != right.shape or left.dtype != right.dtype:
        return False
    left, right = _as_uint8(left), _as_uint8(right)
    pieces = (slice(start, start + _PIECE) for start in range(0, left.size, _PIECE))
    return all(np.array_equal(left[piece], right[piece]) for piece in pieces)


def keeps_values(given: Array, cast: Array) -> bool:
    """Whether a cast has at most rounded floats: no whole number changed, and none overflowed."""
    if is_float(cast.dtype):
        return bool((np.isfinite(cast) == np.isfinite(given)).all())
    return bool(((cast == given) & ((cast < 0) == (given < 0))).all())


def digest(array: Array) -> str:
    """Of the dtype and the elements in order, whatever the shape."""
    return f"{_name_of(array.dtype)}:{hashlib.sha256(bytes_of(array)).hexdigest()}"


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in _name_of(dtype)


def is_half(dtype: np.dtype[Any]) -> bool:
    return is_float(dtype) and dtype.itemsize <= 2


def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))


def _as_uint8(array: Array) -> Array:
    if array.ndim == 2 and array.nbytes > _PIECE and array.strides[1] > array.strides[0] > 0:
        turned, array = array, np.empty(array.shape, array.dtype)
        for start in range(0, len(turned.T), _BAND):
            array[:, start : start + _BAND] = turned[:, start : start + _BAND]
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


@functools.cache  # numpy works it out anew each time
def _name_of(dtype: np.dtype[Any]) -> str:
    return str(dtype)
