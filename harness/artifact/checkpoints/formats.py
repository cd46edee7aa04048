"""The two file formats of a checkpoint: safetensors, and what `torch.save` writes."""

import json
import pickle
import re
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from harness.artifact.checkpoints import old_format
from harness.artifact.checkpoints.source import Checkpoint, Saved, flatten, saved
from harness.artifact.storage.tensors import PIECE_BYTES, read_range
from harness.core.arrays import numpy_dtype
from harness.core.errors import UsageError, one_line, summarise
from harness.core.files import LFS_POINTER, start_of
from harness.core.trust import check_unpickling

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_MAPPED_BYTES = 4 * PIECE_BYTES


def read_file(path: Path) -> Checkpoint:
    """The content decides the format, since a download cache keeps files without a suffix."""
    if (start := start_of(path)).startswith(LFS_POINTER):
        raise UsageError(f"{path} is a Git LFS pointer, not the weights. Run git lfs pull.")
    if start[8:9] == b"{" and not start.startswith(b"PK\3\4"):
        return Checkpoint(path.name, _read_safetensors(path), [path])
    if start.startswith((b"PK\3\4", b"\x80")):
        return Checkpoint(path.name, _Pickled(path, is_zip=start[0] != 0x80).tensors(), [path])
    what = "neither a safetensors file nor one from torch.save" if start else "empty"
    raise UsageError(f"Cannot read {path} as a checkpoint: it is {what}.")


def _read_safetensors(path: Path) -> dict[str, Saved | None]:
    from safetensors import SafetensorError, safe_open

    try:
        # The library validates the file, but tells no offsets and keeps what it reads mapped.
        with safe_open(path, "numpy") as checked, path.open("rb") as file:
            keys = list(checked.keys())
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            base = file.tell()
    except SafetensorError as error:
        raise UsageError(
            f"Cannot read {path}: the safetensors file is damaged or cut short ({error})."
        ) from None

    def entry(fields: dict[str, Any]) -> Saved | None:
        dtype, shape = _DTYPES.get(fields["dtype"]), tuple(fields["shape"])
        if fields["dtype"] == "C64":
            dtype, shape = "float32", (*shape, 2)
        if dtype is None:
            return None
        start, stop = (base + offset for offset in fields["data_offsets"])
        pieces = partial(read_range, path, start, stop, numpy_dtype(dtype))
        return Saved(dtype, shape, pieces, (path, start))

    return {key: entry(header[key]) for key in keys}


class _Pickled:
    """Pages that were read stay in memory while the file is mapped, so it is mapped anew often."""

    def __init__(self, path: Path, is_zip: bool) -> None:
        self._path, self._is_zip, self._touched = path, is_zip, 0
        if is_zip:
            check_unpickling(path, torch.__version__)
        self._contents = self._load()

    def tensors(self) -> dict[str, Saved | None]:
        return {key: saved(v, partial(self._fetch, key)) for key, v in self._contents.items()}

    def _fetch(self, key: str) -> torch.Tensor:
        if self._touched >= _MAPPED_BYTES:
            self._contents, self._touched = self._load(), 0
        tensor = self._contents[key]
        self._touched += min(tensor.numel() * tensor.element_size(), PIECE_BYTES)
        return tensor

    def _load(self) -> dict[str, Any]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if self._is_zip:
                    loaded = torch.load(str(self._path), "cpu", weights_only=True, mmap=True)
                else:
                    loaded = old_format.load(self._path)
        except Exception as error:
            raise UsageError(f"Cannot read {self._path}: {_why(error)}") from error
        if not isinstance(loaded, Mapping):
            raise UsageError(
                f"{self._path} holds a {type(loaded).__name__}, not a dict from names to tensors."
            )
        return dict(flatten(loaded))


def _why(error: Exception) -> str:
    """Not torch's own text, which recommends running the file's code."""
    remedy = "Load it yourself if you trust it, and pass or save its state_dict()."
    if "TorchScript" in str(error):
        return f"it is a TorchScript archive, which weights_only=True does not load. {remedy}"
    found = re.search(r"Unsupported (?:global: GLOBAL|class) (\S+)", str(error))
    if found or isinstance(error, pickle.UnpicklingError):
        what = f"a pickled {found[1]}" if found else "a pickle"
        return f"it holds {what} that weights_only=True does not load. {remedy}"
    return f"it is damaged, cut short or not from torch.save ({one_line(summarise(error))})."
