"""How two programs have prepared one raw input otherwise, told from the two tensors."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.core.arrays import Array, is_float
from harness.core.findings import Picture
from harness.diagnose.slips.changes import (
    BYTE,
    Change,
    Step,
    affine,
    applied,
    by_channel,
    channel_axis,
    orderings,
    rescalings,
    spelt,
)
from harness.diagnose.slips.slip import Slip
from harness.model.inputs.media import as_png
from harness.verdict.constants import CLEAR, FAR, LITTLE, MANY, SLIGHT
from harness.verdict.judge import error_ratio

_FILTERS: dict[str, dict[str, Any]] = {
    "nearest, as in Pillow": {"mode": "nearest-exact"},
    "nearest, as in OpenCV": {"mode": "nearest"},
    "bilinear with antialiasing, as in Pillow": {"mode": "bilinear", "antialias": True},
    "bilinear with no antialiasing, as in OpenCV": {"mode": "bilinear"},
    "bicubic with antialiasing, as in Pillow": {"mode": "bicubic", "antialias": True},
    "bicubic with no antialiasing, as in OpenCV": {"mode": "bicubic"},
    "area": {"mode": "area"},
}


def is_same_input(expected: Array, actual: Array) -> bool:
    """The file's dtype is its own matter, and each side may round in its own order."""
    expected, actual = alike(expected, actual)
    return expected.shape == actual.shape and error_ratio(expected, actual) <= CLEAR


def alike(*arrays: Array) -> list[Array]:
    """In the narrowest of their float types: a wider one has no more digits than its source."""
    floats = [array.dtype for array in arrays if is_float(array.dtype)]
    dtype = min([*floats, np.dtype("f")], key=lambda dtype: dtype.itemsize) if floats else np.int64
    return [array.astype(dtype) for array in arrays]


def slip_between(expected: Array, actual: Array, raw: object) -> Slip | None:
    """What makes the tensor of the ONNX side into PyTorch's."""
    if not (is_float(expected.dtype) and expected.size):
        return None
    actual = actual.astype(expected.dtype)
    orders = [o for o in orderings(actual.shape) if applied(o, actual).shape == expected.shape]
    named = [(), *((step,) for step in rescalings(expected.shape))]
    changes = [(*order, *step) for step, order in product(named, orders)]
    changes += [(*o, fit) for o in orders for fit in _fitted(applied(o, actual), expected)]
    for change in filter(None, changes):
        if is_same_input(expected, applied(change, actual)):
            change = _under_a_normalisation(change)
            words = f"it equals PyTorch's when it is {spelt(change)}"
            return Slip(
                change[0].cause, words, "fix the code that serves the file, so that it does this"
            )
    ours, theirs = (_filter_of(side, raw) for side in (expected, actual))
    if ours and theirs and ours != theirs:
        words = f"PyTorch's image was resized by {ours}, and this one by {theirs}"
        return Slip("resize-filter", words, "resize as the model was trained")
    return None


def _under_a_normalisation(change: Change) -> Change:
    """A slip that comes before both sides' own normalisation shows as a line with telling gains."""
    *moves, last = change
    gain, is_near = last.gain.ravel(), partial(np.allclose, rtol=LITTLE / FAR)
    if last.cause == "input-normalisation" and gain.size:
        for factor in (f for f in (BYTE, 1 / BYTE) if is_near(gain, f)):
            plain = affine(np.array(factor), np.zeros(()))
            return *moves, replace(plain, words=f"{plain.words} before it is normalised")
        if moves and moves[0].cause == "channel-order" and is_near(gain * gain[::-1], 1):
            return replace(moves[0], words=f"{moves[0].words}, before it is normalised"), *moves[1:]
    return change


def _fitted(source: Array, target: Array) -> Iterator[Step]:
    """By least squares: one line for all, and then one for each channel."""
    for axis in dict.fromkeys((None, channel_axis(source.shape))):
        sides = (s[None] if axis is None else np.moveaxis(s, axis, 0) for s in (source, target))
        x, y = (side.reshape(len(side), -1).astype(float) for side in sides)
        if x.shape[1] >= MANY and all(len(np.unique(row)) > SLIGHT for row in x):
            gain = ((x - x.mean(1, keepdims=True)) * y).mean(1) / x.var(1)
            lines = gain, y.mean(1) - gain * x.mean(1)
            if np.isfinite(lines).all() and gain.all():
                yield affine(*(by_channel(line, source.ndim, axis or 0) for line in lines))


def _filter_of(tensor: Array, raw: object) -> str | None:
    """The one that gives the tensor from the raw picture, within a grey level."""
    planes, source = _planes(tensor), _planes(_pixels(raw))
    if planes is None or source is None or len(source) != len(planes):
        return None
    errors = {}
    for (name, how), flip in product(_FILTERS.items(), (1, -1)):
        pixels = torch.from_numpy(source[::flip].astype(np.float32))[None]
        resized = torch.nn.functional.interpolate(pixels, planes.shape[1:], **how).clamp(0, 255)
        for fit in [*_fitted(planes[None], resized.numpy())][-1:]:
            errors[float(np.abs(fit.apply(planes[None]) - resized.numpy()).mean())] = name
    return errors[min(errors)] if errors and min(errors) < 1 / SLIGHT else None


def _pixels(raw: Any) -> Array:
    with suppress(Exception):  # it is no picture
        if isinstance(raw, str | Path):
            from PIL import Image

            raw = Image.open(raw)
        return np.asarray(raw.convert("RGB") if hasattr(raw, "convert") else raw, np.float32)
    return np.zeros(0)


def _planes(array: Array) -> Array | None:
    """The first picture, with its channels first."""
    if (axis := channel_axis(array.shape)) is None or not array.size:
        return None
    planes = np.moveaxis(array, axis, -3)
    return planes[0] if planes.ndim == 4 else planes


def pictures_of(tensors: dict[str, Array]) -> tuple[Picture, ...]:
    """Each from its own least value to its greatest. They need Pillow."""
    pictures = []
    for caption, tensor in tensors.items():
        if (planes := _planes(tensor)) is None or min(planes.shape[1:]) < MANY // 2:
            return ()
        with suppress(ImportError):
            values = np.nan_to_num(planes[:3]).astype(float)
            low, high = values.min(), values.max()
            text = f"{caption}: {list(tensor.shape)}, from {low:.3g} to {high:.3g}"
            pictures.append(Picture(text, as_png((values - low) / (high - low or 1))))
    return tuple(pictures)
