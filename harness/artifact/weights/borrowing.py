"""A zero-copy attach: weights that stay in the safetensors file beside the model."""

from collections.abc import Mapping
from pathlib import Path

import onnx_ir as ir

from harness.artifact.checkpoints.source import Saved
from harness.artifact.storage.writing import Borrowed, Storage
from harness.core.errors import UsageError


def borrow(
    tensors: dict[str, ir.TensorProtocol],
    saved: Mapping[str, Saved],
    target: Path,
    storage: Storage,
) -> str:
    """Replace each of `tensors` that lies in a safetensors file by a pointer, and say so."""
    if not any(tensor.region for tensor in saved.values()):
        raise UsageError("zero_copy needs a safetensors checkpoint. Attach this one without it.")
    locations: dict[Path, str] = {}
    for name, tensor in tensors.items():
        if (region := saved[name].region) is None or not storage.moves_out(tensor):
            continue
        file, offset = region
        if saved[name].converted_from:
            raise UsageError(
                f"zero_copy cannot convert: {file.name} has {name} as "
                f"{saved[name].converted_from}, and the graph needs {saved[name].dtype}. Export "
                "the model in that dtype, or attach without zero_copy."
            )
        if file not in locations:
            locations[file] = _location(file, target)
        shape = ir.Shape(saved[name].shape)
        tensors[name] = Borrowed(
            locations[file], offset, tensor.nbytes, tensor.dtype, shape=shape, name=name
        )
    count = sum(isinstance(tensor, Borrowed) for tensor in tensors.values())
    return (
        f"{count} weights stay in {', '.join(locations.values()) or 'the checkpoint'}, which must "
        f"ship with the file; {len(tensors) - count} are small or from elsewhere, and were copied"
    )


def _location(file: Path, target: Path) -> str:
    """Only a path that both onnxruntime and onnx.checker will follow."""
    real, folder = file.resolve(), target.absolute().parent.resolve()
    remedy = f"Copy it into {folder}, or attach without zero_copy."
    if not real.is_relative_to(folder):
        where = f"is a link to {real}, which is" if file.is_symlink() else "is"
        raise UsageError(
            f"zero_copy: {file} {where} outside the folder of {target.name}, and onnxruntime "
            f"reads no data from there. {remedy}"
        )
    if real.stat().st_nlink > 1:
        raise UsageError(f"zero_copy: {file} is a hard link, which onnx.checker refuses. {remedy}")
    return real.relative_to(folder).as_posix()
