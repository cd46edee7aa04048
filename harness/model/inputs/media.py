"""Pictures, sounds, texts and arrays on disk, as samples."""

import importlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from harness.core.arrays import Array
from harness.core.errors import UsageError, summarise
from harness.core.files import read_text
from harness.model.inputs.call import Call
from harness.model.isolation import isolated

PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff")
SOUNDS = (".wav", ".flac", ".ogg", ".mp3")
_MOST_LINES, _MOST_TEXT_BYTES, _MOST_ARRAY_BYTES = 64, 2**20, 2**31
_MOST_PIXELS, _MOST_SECONDS = 64 * 10**6, 600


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


def samples_in(path: Path, preprocess: Callable[[Any], Any] | None, example: Call) -> Iterator[Any]:
    if path.suffix.lower() == ".npz":
        yield _named(read_npz(path), example)
        return
    for content in _contents(path):
        try:
            with isolated():
                yield preprocess(content) if preprocess else _plainly(content, example)
        except Exception as error:
            why = error if isinstance(error, UsageError) else summarise(error)
            raise UsageError(f"Cannot make an input of {path}: {why}") from error


def read_npz(path: Path) -> dict[str, Array]:
    try:
        with np.load(path, allow_pickle=False) as stored:
            if sum(item.file_size for item in stored.zip.infolist()) <= _MOST_ARRAY_BYTES:
                return dict(stored)
    except Exception as error:  # zip, zlib and numpy each have their own
        raise UsageError(
            f"Cannot read {path} as a file of numpy.savez: {summarise(error)}"
        ) from None
    raise UsageError(f"{path} holds more than the limit of 2 GiB.")


def _named(arrays: dict[str, Array], example: Call) -> dict[str, torch.Tensor]:
    """`numpy.savez` calls an array with no name `arr_N`, and numpy's floats are float64."""
    names, usual = {f"arr_{n}": name for n, name in enumerate(example.arguments)}, example.tensors()
    if odd := [name for name, array in arrays.items() if array.dtype.kind not in "biufc"]:
        raise UsageError(f"{odd[0]} holds no numbers.")
    tensors = {names.get(name, name): torch.tensor(array) for name, array in arrays.items()}
    return {
        name: t.to(usual[name].dtype) if _same_kind(t, usual.get(name)) else t
        for name, t in tensors.items()
    }


def _same_kind(tensor: torch.Tensor, usual: torch.Tensor | None) -> bool:
    return usual is not None and torch.can_cast(tensor.dtype, usual.dtype)


def _contents(path: Path) -> list[Any]:
    suffix = path.suffix.lower()
    if suffix == ".txt":
        lines = [line.strip() for line in read_text(path, _MOST_TEXT_BYTES).splitlines()]
        if not 0 < len(lines := [*filter(None, lines)]) <= _MOST_LINES:
            raise UsageError(f"{path} has {len(lines)} lines of text; give 1 to {_MOST_LINES}.")
        return lines
    if suffix not in PICTURES + SOUNDS:
        known = ", ".join((*PICTURES, *SOUNDS, ".txt", ".npz"))
        raise UsageError(f"Cannot tell what {path} holds. Its name must end in one of {known}.")
    if not path.is_file():
        raise UsageError(f"Cannot read {path}: no such file.")
    try:
        return [_picture(path) if suffix in PICTURES else _sound(path)]
    except ImportError as error:
        raise UsageError(f"Reading {path} needs onnx-parity's `media` extra: {error}") from error
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"Cannot read {path}: {summarise(error)}") from error


def _picture(path: Path) -> Any:
    with importlib.import_module("PIL.Image").open(path) as picture:
        if picture.width * picture.height > _MOST_PIXELS:
            raise UsageError(f"{path} has more than the limit of 64 million pixels.")
        return importlib.import_module("PIL.ImageOps").exif_transpose(picture).convert("RGB")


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
    return example.with_leaves({name: values.to(usual.dtype).expand_as(usual).clone()}).arguments
