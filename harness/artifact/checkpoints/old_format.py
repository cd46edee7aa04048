"""What `torch.save` wrote before torch 1.6, as many a `pytorch_model.bin` still is.

torch 2.16 reads it only by running its pickles. The file is five pickles in a row: three of
header, the contents, and the keys of the storages. Each storage follows as a count and its bytes.
"""

import pickle
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.artifact.checkpoints.source import flatten

_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {
    "Bool": torch.bool,
    "Byte": torch.uint8,
    "Char": torch.int8,
    "Short": torch.int16,
    "Int": torch.int32,
    "Long": torch.int64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Float": torch.float32,
    "Double": torch.float64,
    "ComplexFloat": torch.complex64,
    "ComplexDouble": torch.complex128,
}


@dataclass(frozen=True)
class _StoredTensor:
    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Reader(pickle.Unpickler):
    """Builds containers and descriptions of tensors, and calls nothing else."""

    dtypes: dict[str, torch.dtype]

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch", "Size":
                return tuple
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *args: _StoredTensor(*args[:4])
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name.removesuffix("Storage") in _STORAGES:
                return _STORAGES[name.removesuffix("Storage")]
        raise pickle.UnpicklingError(f"Unsupported class {module}.{name}")

    def persistent_load(self, pid: Any) -> str:
        if pid[0] != "storage" or pid[5] is not None:
            raise pickle.UnpicklingError("it holds more than plain tensors")
        self.dtypes[pid[2]] = pid[1]
        return pid[2]


def load(path: Path) -> Any:
    """The contents by dotted key, with tensors that are mapped from the file."""
    dtypes: dict[str, torch.dtype] = {}
    with path.open("rb") as file:

        def next_pickle() -> Any:
            reader = _Reader(file, encoding="utf-8")
            reader.dtypes = dtypes
            return reader.load()

        if next_pickle() != _MAGIC:
            raise ValueError("it lacks torch's magic number")
        _, _, contents, keys = (next_pickle() for _ in range(4))
        start = file.tell()
    mapped, storages = np.memmap(path, np.uint8, "c"), {}
    for key in keys:
        count = int.from_bytes(mapped[start : (start := start + 8)].tobytes(), "little")
        data = mapped[start : (start := start + count * dtypes[key].itemsize)]
        if start > len(mapped):
            raise EOFError("a tensor ends after the file")
        storages[key] = torch.from_numpy(data).view(dtypes[key]) if count else None

    def tensor(view: _StoredTensor) -> torch.Tensor:
        if (storage := storages[view.key]) is None:
            return torch.empty(0, dtype=dtypes[view.key]).reshape(view.shape)
        return storage.as_strided(view.shape, view.strides, view.offset)

    if not isinstance(contents, Mapping):
        return tensor(contents) if isinstance(contents, _StoredTensor) else contents
    return {k: tensor(v) if isinstance(v, _StoredTensor) else v for k, v in flatten(contents)}
