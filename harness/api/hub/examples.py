"""Example inputs that resemble real ones: sentences, pictures and speech."""

import inspect
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch

from harness.api.hub.source import Source
from harness.core.errors import UsageError

_SENTENCES = ["The ferry leaves at dawn, unless it rains.", "Seventeen is a prime number."]
_QUESTIONS = ["When does the ferry leave?", "What is seventeen?"]
_USUAL_SIDE = 224


@dataclass(frozen=True)
class Sizes:
    """What a given file fixes, by input name and axis. One with a lone input takes no mask."""

    fixed: dict[tuple[str, int], int] = field(default_factory=dict)
    takes_mask: bool = True

    def of(self, name: str, axis: int) -> int | None:
        return self.fixed.get((name, axis))

    def batch(self, name: str) -> int:
        return self.of(name, 0) or 2


@dataclass
class Example:
    """By input name: the tensors, their dynamic axes, and the values that may be generated."""

    inputs: dict[str, Any]
    axes: dict[str, dict[int, str]]
    domains: dict[str, Any] = field(default_factory=dict)


def example_for(source: Source, model: Any, task: str, sizes: Sizes) -> Example:
    accepted = inspect.signature(model.forward).parameters
    make = {
        "input_ids": _text,
        "pixel_values": _pictures,
        "input_values": _speech,
        "input_features": _speech,
    }.get(str(model.main_input_name))
    is_mixed = task == "feature-extraction" and {"input_ids", "pixel_values"} <= accepted.keys()
    if make is None or is_mixed:
        what = "both text and images" if is_mixed else model.main_input_name
        raise UsageError(
            f"{source.name} takes {what}, for which there is no built-in example. Write a Case."
        )
    return only(make(source, model, task, sizes), accepted)


def only(example: Example, names: Any) -> Example:
    inputs, axes, domains = (
        {name: value for name, value in table.items() if name in names}
        for table in (example.inputs, example.axes, example.domains)
    )
    return Example(inputs, axes, domains)


def token_range(model: Any) -> tuple[int, int]:
    return 0, model.config.get_text_config().vocab_size - 1


def _text(source: Source, model: Any, task: str, sizes: Sizes) -> Example:
    tokenizer = source.load("AutoTokenizer", "tokenizer")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UsageError(f"{source.name} has no tokenizer files. Save the tokenizer beside it.")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
    if task == "text-generation":
        tokenizer.padding_side = "left"  # so that each row's last token is real
    batch, length = sizes.batch("input_ids"), sizes.of("input_ids", 1)
    if task == "text-classification" and model.config.pad_token_id is None:
        model.config.pad_token_id = tokenizer.pad_token_id  # or a decoder refuses a batch
    texts = [_QUESTIONS, _SENTENCES] if task == "question-answering" else [_SENTENCES]
    most = length or getattr(model.config, "max_position_embeddings", None) or 512
    inputs = tokenizer(
        *(list(islice(cycle(some), batch)) for some in texts),
        padding="max_length" if length else True,
        truncation=True,
        max_length=most if most > 0 else None,
        return_tensors="pt",
        return_attention_mask=True,
    )
    inputs = dict(inputs)
    if not sizes.takes_mask:  # so it cannot be given padding
        is_real = inputs["attention_mask"].bool().all(0) | bool(length)
        inputs = {"input_ids": inputs["input_ids"][:, is_real]}
    axes = {name: {0: "batch_size", 1: "sequence_length"} for name in inputs}
    domains = {"input_ids": token_range(model)}
    if kinds := getattr(model.config, "type_vocab_size", 0):
        domains["token_type_ids"] = 0, kinds - 1
    return only(Example(inputs, axes, domains), inputs)


def _pictures(source: Source, model: Any, task: str, sizes: Sizes) -> Example:
    """Soft blobs of colour with a sharp-edged patch and some grain, normalised as photos are."""
    settings, name = source.image_settings(), "pixel_values"
    height, width = _picture_size(settings, model.config)
    height, width = sizes.of(name, 2) or height, sizes.of(name, 3) or width
    shape = sizes.batch(name), getattr(model.config, "num_channels", 3)
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(*shape, 7, 7, generator=generator)
    pixels = torch.nn.functional.interpolate(coarse, (height, width), mode="bicubic")
    pixels[..., height // 4 : height // 2, width // 3 : 2 * width // 3] = coarse[..., :1, :1]
    pixels = (pixels + 0.03 * torch.randn(pixels.shape, generator=generator)).clamp(0, 1)

    def normalised(values: torch.Tensor) -> torch.Tensor:
        rescaled = settings.get("do_rescale", True)
        values = values * 255 * (settings.get("rescale_factor", 1 / 255) if rescaled else 1)
        if not settings.get("do_normalize", True):
            return values
        mean, deviation = (
            torch.tensor(settings.get(key) or 0.5).reshape(-1, 1, 1)
            for key in ("image_mean", "image_std")
        )
        return (values - mean) / deviation

    darkest, brightest = (normalised(torch.full((shape[1], 1, 1), end)) for end in (0.0, 1.0))
    domain = float(darkest.min()), float(brightest.max())
    return Example({name: normalised(pixels)}, {name: {0: "batch_size"}}, {name: domain})


def _picture_size(settings: dict[str, Any], config: Any) -> tuple[int, int]:
    crop = settings.get("crop_size") if settings.get("do_center_crop", True) else None
    size = crop or settings.get("size") or getattr(config, "image_size", _USUAL_SIDE)
    if isinstance(size, dict):
        side = size.get("shortest_edge") or size.get("longest_edge") or _USUAL_SIDE
        return size.get("height") or side, size.get("width") or side
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _speech(source: Source, model: Any, task: str, sizes: Sizes) -> Example:
    """A second of a voiced sound that glides in pitch and pulses like syllables."""
    extractor, name = source.load("AutoFeatureExtractor", "audio settings"), model.main_input_name
    rate = extractor.sampling_rate
    count = (sizes.of(name, 1) if name == "input_values" else None) or rate
    time, rng = np.arange(count) / rate, np.random.default_rng(0)
    sounds = []
    for row in range(sizes.batch(name)):
        phase = 2 * np.pi * (110 + 60 * row + 20 * time) * time
        voice = sum(rng.uniform(0.3, 1) * np.sin(n * phase) / n for n in range(1, 16))
        sound = 0.2 * voice * np.sin(3 * np.pi * time) ** 2 + rng.normal(0, 0.005, count)
        sounds.append(sound.astype(np.float32))
    inputs = dict(extractor(sounds, sampling_rate=rate, return_tensors="pt"))
    # Only a raw waveform may have any length: features are padded to the model's window.
    length = {1: "sequence_length"} if inputs[name].dim() == 2 else {}
    return Example(inputs, {key: {0: "batch_size"} | length for key in inputs})
