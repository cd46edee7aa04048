"""Pictures, sounds, texts and arrays on disk, as samples."""

import base64
import importlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from harness.core.arrays import Array, keeps_values
from harness.core.errors import UsageError, summarise, unknown
from harness.core.files import read_text
from harness.model.case import Case
from harness.model.inputs.call import Call
from harness.model.isolation import isolated
from harness.model.tensors import view_as_array

PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff")
ARRAYS = (".npz", ".npy")
SOUNDS = (".wav", ".flac", ".ogg", ".mp3")
_MOST_LINES, _MOST_TEXT_BYTES, _MOST_ARRAY_BYTES = 64, 2**20, 2**31
_MOST_PIXELS, _MOST_SECONDS = 64 * 10**6, 600
_SHOWN_SIDE = 320  # of a picture in a report


class Sound(NamedTuple):
    waveform: Array
    rate: int

    def at(self, rate: int) -> Array:
        """Resampled in the frequency domain, so that nothing folds back."""
        count = max(round(len(self.waveform) * rate / self.rate), 1)
        if rate == self.rate:
            return self.waveform
        spectrum = np.fft.rfft(self.waveform, norm="forward")
        return np.fft.irfft(spectrum, count, norm="forward").astype(np.float32)


def samples_in(path: Path, case: Case, example: Call) -> Iterator[Any]:
    preprocess = case.preprocess
    if holds_arrays(path):
        yield _named(read_arrays(path), case, example)
        return
    for content in _contents(path):
        try:
            with isolated():
                yield preprocess(content) if preprocess else _plainly(content, example)
        except Exception as error:
            why = error if isinstance(error, UsageError) else summarise(error)
            raise UsageError(f"Cannot make an input of {path}: {why}") from error


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in ARRAYS


def read_arrays(path: Path) -> dict[str, Array]:
    """An array with no name is called `arr_N`, as by `numpy.savez`."""
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            if stored.nbytes <= _MOST_ARRAY_BYTES:
                return {"arr_0": np.array(stored)}
        else:
            with stored:
                if sum(item.file_size for item in stored.zip.infolist()) <= _MOST_ARRAY_BYTES:
                    return dict(stored)
    except Exception as error:  # zip, zlib and numpy each have their own
        raise UsageError(
            f"Cannot read {path} as a file of numpy.save or numpy.savez: {summarise(error)}"
        ) from None
    raise UsageError(f"{path} holds more than the limit of 2 GiB.")


def _named(arrays: dict[str, Array], case: Case, example: Call) -> dict[str, Any]:
    """numpy's own dtypes have 64 bits, so each array takes that of the input."""
    usual, tensors = example.tensors(), {}
    names = {f"arr_{number}": name for number, name in enumerate(usual)}
    names |= {name.replace(".", "_"): name for name in usual} | {name: name for name in usual}
    names |= dict(zip(case.input_names or (), usual, strict=False))
    for key, array in arrays.items():
        if key not in names and key not in case.kwargs:
            raise unknown("input", key, usual)
        if array.dtype.kind not in "biufc":
            raise UsageError(f"{key} holds no numbers.")
        if name := names.get(key):
            tensors[name] = torch.tensor(array.astype(array.dtype.newbyteorder("=")))
            if torch.can_cast(tensors[name].dtype, usual[name].dtype):
                tensors[name] = _cast(name, tensors[name], usual[name].dtype)
    return example.with_leaves(tensors).arguments


def _cast(name: str, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    cast = tensor.to(dtype)
    if not (cast.is_complex() or keeps_values(view_as_array(tensor), view_as_array(cast))):
        raise UsageError(f"the input {name} is {dtype}, which cannot hold its values.")
    return cast


def _contents(path: Path) -> list[Any]:
    suffix = path.suffix.lower()
    if suffix == ".txt":
        lines = [line.strip() for line in read_text(path, _MOST_TEXT_BYTES).splitlines()]
        if not 0 < len(lines := [*filter(None, lines)]) <= _MOST_LINES:
            raise UsageError(f"{path} has {len(lines)} lines of text; give 1 to {_MOST_LINES}.")
        return lines
    if suffix not in PICTURES + SOUNDS:
        known = ", ".join((*PICTURES, *SOUNDS, ".txt", *ARRAYS))
        raise UsageError(f"Cannot tell what {path} holds. Its name must end in one of {known}.")
    if not path.is_file():
        raise UsageError(f"Cannot read {path}: no such file.")
    try:
        return [read_picture(path) if suffix in PICTURES else _sound(path)]
    except ImportError as error:
        raise UsageError(f"Reading {path} needs onnx-parity's `media` extra: {error}") from error
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"Cannot read {path}: {summarise(error)}") from error


def as_png(planes: Array) -> str:
    """In base64 and small, from planes of levels between 0 and 1."""
    levels = (np.nan_to_num(planes[:3] if len(planes) > 2 else planes[[0, 0, 0]]) * 255).round()
    pixels = np.moveaxis(levels.clip(0, 255).astype(np.uint8), 0, -1)
    picture, stream = importlib.import_module("PIL.Image").fromarray(pixels), io.BytesIO()
    picture.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    picture.save(stream, "PNG")
    return base64.b64encode(stream.getvalue()).decode()


def read_picture(path: Path) -> Any:
    library = importlib.import_module("PIL.Image")
    with library.open(path) as picture:
        if picture.width * picture.height > _MOST_PIXELS:
            raise UsageError(f"{path} has more than the limit of 64 million pixels.")
        upright = importlib.import_module("PIL.ImageOps").exif_transpose(picture)
        if upright.mode.startswith(("I", "F")):  # which `convert` would cut off at 255
            upright = _in_eight_bits(upright, path, picture.format)
        # What lies under a transparent pixel is seen by nobody, so it is put on white.
        white = library.new("RGBA", upright.size, "white")
        return library.alpha_composite(white, upright.convert("RGBA")).convert("RGB")


def _in_eight_bits(picture: Any, path: Path, kind: str) -> Any:
    levels = np.asarray(picture)
    white = 1 if picture.mode == "F" else 2**16 - 1
    is_known = picture.mode != "I" or kind == "PNG"
    if not (is_known and levels.min() >= 0 and levels.max() <= white):
        raise UsageError(
            f"{path} has levels from {levels.min():g} to {levels.max():g}, and does not say which "
            "is white. Scale it as the model needs it, and give it as an .npy file."
        )
    eight = np.rint(levels * (255 / white)).astype(np.uint8)
    if (clear := picture.info.get("transparency")) is not None:
        eight[levels == clear] = 255
    return importlib.import_module("PIL.Image").fromarray(eight)


def _sound(path: Path) -> Sound:
    with importlib.import_module("soundfile").SoundFile(path) as file:
        if not 0 < file.frames <= _MOST_SECONDS * file.samplerate:
            raise UsageError(f"{path} is empty, or longer than the limit of {_MOST_SECONDS} s.")
        return Sound(file.read(dtype="float32", always_2d=True).mean(1), file.samplerate)


def _plainly(content: Any, example: Call) -> dict[str, Any]:
    """In place of the first input and in its shape: a picture from 0 to 1, or a waveform."""
    name, usual = next(iter(example.tensors().items()), ("", torch.tensor(0)))
    if isinstance(content, Sound) and usual.is_floating_point() and usual.dim() in (1, 2):
        values = torch.from_numpy(np.resize(content.waveform, usual.shape[-1]))
    elif isinstance(content, Sound | str) or usual.shape[-3:-2] not in ((1,), (3,)):
        raise UsageError("it does not fit the model's first input. Give Case(preprocess=...).")
    else:
        picture = content.convert("RGB" if usual.shape[-3] == 3 else "L")
        pixels = np.atleast_3d(np.array(picture.resize((usual.shape[-1], usual.shape[-2]))))
        values = torch.from_numpy(pixels).permute(2, 0, 1) / (
            255 if usual.is_floating_point() else 1
        )
    return example.with_leaves(
        {name: _cast(name, values, usual.dtype).expand_as(usual).clone()}
    ).arguments
