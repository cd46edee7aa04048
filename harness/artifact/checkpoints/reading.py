"""From what the user calls a checkpoint to its sources, in the order in which they apply."""

import os
from collections.abc import Mapping
from pathlib import Path

import torch

from harness.artifact.checkpoints.formats import read_file
from harness.artifact.checkpoints.source import Checkpoint, Saved, in_memory
from harness.core.errors import UsageError
from harness.core.files import as_path, read_json

# What a folder is searched for, in this order. The usual names pass over optimizer.pt and such.
_IN_A_FOLDER = (
    ("model.safetensors", "model.safetensors.index.json"),
    ("*.safetensors.index.json",),
    ("pytorch_model.bin", "pytorch_model.bin.index.json"),
    ("*.index.json",),
    ("*.safetensors",),
    ("*.bin", "*.pt", "*.pth", "*.ckpt"),
)


def read_checkpoint(checkpoint: object) -> list[Checkpoint]:
    if not isinstance(checkpoint, list | tuple):
        return [_read(checkpoint, "the checkpoint")]
    if not checkpoint:
        raise UsageError("The list of checkpoints is empty.")
    return [_read(item, f"checkpoint {number}") for number, item in enumerate(checkpoint, 1)]


def _read(checkpoint: object, label: str) -> Checkpoint:
    if isinstance(checkpoint, torch.nn.Module | Mapping):
        return in_memory(label, checkpoint)
    if not isinstance(checkpoint, str | os.PathLike):
        raise UsageError(
            "A checkpoint must be a dict from names to tensors, a module, a path, or a list of "
            f"these; got {type(checkpoint).__name__}."
        )
    path = as_path(checkpoint, "checkpoint")
    if path.is_dir():
        path = _find_in(path)
    if not path.is_file():
        raise UsageError(f"Cannot read {path}: no such file.")
    return _read_index(path) if path.suffix.lower() == ".json" else read_file(path)


def _find_in(folder: Path) -> Path:
    for patterns in _IN_A_FOLDER:
        found = sorted(path for pattern in patterns for path in folder.glob(pattern))
        if len(found) > 1:
            raise UsageError(
                f"{folder} has several checkpoints: {', '.join(path.name for path in found)}. "
                "Name the file that you mean, or list the shards."
            )
        if found:
            return found[0]
    raise UsageError(f"{folder} has no .safetensors, .bin, .pt, .pth or .ckpt file, and no index.")


def _read_index(path: Path) -> Checkpoint:
    index = read_json(path)
    places = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(places, dict) or not all(isinstance(v, str) for v in places.values()):
        raise UsageError(
            f'{path} is not the index of a sharded checkpoint: it has no "weight_map" from '
            "names to files."
        )
    files = {name: path.parent / name for name in places.values()}
    if absent := [name for name, file in files.items() if not file.is_file()]:
        raise UsageError(f"{path} lists shards that are missing: {', '.join(map(repr, absent))}.")
    shards = {name: read_file(file).tensors for name, file in files.items()}
    tensors: dict[str, Saved | None] = {}
    for key, name in places.items():
        if key not in shards[name]:
            raise UsageError(f"{path} says that {key!r} is in {name}, which does not have it.")
        tensors[key] = shards[name][key]
    return Checkpoint(path.name, tensors, [path, *files.values()])
