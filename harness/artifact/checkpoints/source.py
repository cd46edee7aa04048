"""One checkpoint as a flat table of tensors that are read only when they are needed."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.artifact.storage.tensors import Pieces, slices
from harness.core.arrays import Array, bytes_of
from harness.model import compat, tree
from harness.model.slots import is_dense, tensor_slots
from harness.model.tensors import describe_as_array, view_as_array

_MAX_NESTING = 8


@dataclass(frozen=True, eq=False)
class Saved:
    """A tensor of a checkpoint. `region` is its file and offset, if it is plain bytes there."""

    dtype: str
    shape: tuple[int, ...]
    pieces: Pieces
    region: tuple[Path, int] | None = None
    converted_from: str | None = None

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def equals(self, other: "Saved") -> bool:
        return self is other or (str(self) == str(other) and self._digest() == other._digest())

    def _digest(self) -> bytes:
        digest = hashlib.sha256()
        for piece in self.pieces():
            digest.update(bytes_of(piece))
        return digest.digest()


@dataclass(frozen=True)
class Checkpoint:
    """A key maps to None if what it holds is no tensor with data. Nested keys are dotted."""

    label: str
    tensors: dict[str, Saved | None]
    files: list[Path] = field(default_factory=list)


def flatten(value: Any, prefix: str = "", depth: int = _MAX_NESTING) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.nn.Module):
        value = tensor_slots(value)
    if not isinstance(value, Mapping) or not depth:
        yield prefix, value
        return
    for key, item in value.items():
        yield from flatten(item, tree.join(prefix, str(key)), depth - 1)


def in_memory(label: str, checkpoint: Any) -> Checkpoint:
    return Checkpoint(label, {key: saved(value) for key, value in flatten(checkpoint)})


def saved(value: Any, fetch: Callable[[], torch.Tensor] | None = None) -> Saved | None:
    """With `fetch`, `value` is not kept: the tensor is fetched anew for each piece."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufV":
        array = np.asarray(
            value, value.dtype.newbyteorder("=") if not value.dtype.isnative else None
        )
        return Saved(
            str(array.dtype),
            array.shape,
            lambda: (array[index] for index in slices(array.shape, array.itemsize)),
        )
    if not is_dense(value) or value.is_meta or compat.is_fake(value):
        return None
    shape, itemsize, get = tuple(value.shape), value.element_size(), fetch or _holding(value)

    def pieces() -> Iterator[Array]:
        return (view_as_array(get().detach()[index]) for index in slices(shape, itemsize))

    return Saved(*describe_as_array(value), pieces)


def _holding(tensor: torch.Tensor) -> Callable[[], torch.Tensor]:
    return lambda: tensor
