"""A user's picture, sound or text, through the model's own preprocessor."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from harness.core.errors import UsageError
from harness.model.inputs.media import Sound
from harness.sources.hub.source import HubRepo

Inputs = dict[str, Any]


def text(encode: Callable[..., Any], content: Any) -> Inputs:
    _expect("text", content)
    return dict(encode([content]))


def sound(extractor: Any, length: int | None, content: Any) -> Inputs:
    _expect("a sound", content)
    waveform = content.at(rate := extractor.sampling_rate)
    waveform = np.resize(waveform, length) if length else waveform
    return dict(extractor([waveform], sampling_rate=rate, return_tensors="pt"))


def picture(source: HubRepo, size: tuple[int, int], content: Any) -> Inputs:
    """A processor that keeps the aspect ratio is overruled, since the graph has one size."""
    _expect("an image", content)
    process = source.load("AutoImageProcessor", "image processor")
    pixels = process(content, return_tensors="pt")["pixel_values"]
    if pixels.shape[2:] != size:
        fitted = content.resize(size[::-1])
        pixels = process(fitted, do_resize=False, return_tensors="pt")["pixel_values"]
    return {"pixel_values": pixels}


def transformed(name: str, transform: Callable[[Any], Any], content: Any) -> Inputs:
    _expect("an image", content)
    return {name: transform(content)[None]}


def either(for_text: Any, for_pictures: Any, content: Any) -> Inputs:
    return (for_text if isinstance(content, str) else for_pictures)(content)


def only(names: Sequence[str], preprocess: Callable[[Any], Inputs], content: Any) -> Inputs:
    return {name: value for name, value in preprocess(content).items() if name in names}


def _expect(kind: str, content: Any) -> None:
    given = {str: "text", Sound: "a sound"}.get(type(content), "an image")
    if given != kind:
        raise UsageError(f"the model takes {kind}, and this is {given}.")
