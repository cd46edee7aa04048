"""Example inputs that resemble real ones: sentences, pictures and speech."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch

from harness.core.errors import UsageError
from harness.core.schema import Port
from harness.sources.hub import preprocessing
from harness.sources.hub.source import HubRepo

_SENTENCES = ["The ferry leaves at dawn, unless it rains.", "Seventeen is a prime number."]
_QUESTIONS = ["When does the ferry leave?", "What is seventeen?"]
_USUAL_SIDE = 224

Preprocess = Callable[[Any], dict[str, Any]]


@dataclass(frozen=True)
class Sizes:
    """What a given file fixes, by input name and axis. One with a lone input takes no mask."""

    fixed: dict[tuple[str, int], int] = field(default_factory=dict)
    takes_mask: bool = True

    @classmethod
    def fixed_by(cls, ports: Mapping[str, Port] | None) -> "Sizes":
        sizes = (
            (n, *size) for n, port in (ports or {}).items() for size in enumerate(port.shape or ())
        )
        fixed = {(name, axis): s for name, axis, s in sizes if isinstance(s, int) and s > 0}
        return cls(fixed, takes_mask=ports is None or len(ports) > 1)

    def of(self, name: str, axis: int) -> int | None:
        return self.fixed.get((name, axis))

    def batch(self, name: str) -> int:
        return self.of(name, 0) or 2


@dataclass
class Example:
    """By input name: the tensors, their dynamic axes, and the values that may be generated.
    `preprocess` makes such inputs of a user's picture, sound or text."""

    inputs: dict[str, Any]
    axes: dict[str, dict[int, str]]
    domains: dict[str, Any] = field(default_factory=dict)
    preprocess: Preprocess | None = None


def example_for(source: HubRepo, model: Any, task: str, sizes: Sizes) -> Example:
    accepted = inspect.signature(model.forward).parameters
    make = {
        "input_ids": _text,
        "pixel_values": _pictures,
        "input_values": _speech,
        "input_features": _speech,
    }.get(str(model.main_input_name))
    if takes_text_and_pictures(model, task):
        make = _text_and_pictures
    if make is None:
        raise UsageError(
            f"{source.name} takes {model.main_input_name}, for which there is no built-in example. "
            "Write a Case."
        )
    return only(make(source, model, task, sizes), accepted)


def takes_text_and_pictures(model: Any, task: str) -> bool:
    accepted = inspect.signature(model.forward).parameters
    return task == "feature-extraction" and {"input_ids", "pixel_values"} <= accepted.keys()


def only(example: Example, names: Any) -> Example:
    inputs, axes, domains = (
        {name: value for name, value in table.items() if name in names}
        for table in (example.inputs, example.axes, example.domains)
    )
    kept = example.preprocess and partial(preprocessing.only, [*inputs], example.preprocess)
    return Example(inputs, axes, domains, kept)


def token_range(model: Any) -> tuple[int, int]:
    return 0, model.config.get_text_config().vocab_size - 1


def _text(source: HubRepo, model: Any, task: str, sizes: Sizes) -> Example:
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
    most = length or getattr(model.config.get_text_config(), "max_position_embeddings", None) or 512
    most = length or min(most, tokenizer.model_max_length)
    encode = partial(
        tokenizer,
        padding="max_length" if length else True,
        truncation=True,
        max_length=most if most > 0 else None,
        return_tensors="pt",
        return_attention_mask=True,
    )
    inputs = dict(encode(*(list(islice(cycle(some), batch)) for some in texts)))
    if not sizes.takes_mask:  # so it cannot be given padding
        is_real = inputs["attention_mask"].bool().all(0) | bool(length)
        inputs = {"input_ids": inputs["input_ids"][:, is_real]}
    axes = {name: {0: "batch_size", 1: "sequence_length"} for name in inputs}
    domains = {"input_ids": token_range(model)}
    if kinds := getattr(model.config, "type_vocab_size", 0):
        domains["token_type_ids"] = 0, kinds - 1
    return only(Example(inputs, axes, domains, partial(preprocessing.text, encode)), inputs)


def _text_and_pictures(source: HubRepo, model: Any, task: str, sizes: Sizes) -> Example:
    text, pictures = _text(source, model, task, sizes), _pictures(source, model, task, sizes)
    axes = {name: {**found, 0: "text_batch_size"} for name, found in text.axes.items()}
    return Example(
        text.inputs | pictures.inputs,
        axes | {"pixel_values": {0: "image_batch_size"}},
        text.domains | pictures.domains,
        partial(preprocessing.either, text.preprocess, pictures.preprocess),
    )


def _pictures(source: HubRepo, model: Any, task: str, sizes: Sizes) -> Example:
    # As plain JSON, since the processor's class needs Pillow or torchvision.
    settings = source.settings("preprocessor_config.json")
    settings = settings or source.settings("processor_config.json").get("image_processor", {})
    config, name = getattr(model.config, "vision_config", model.config), "pixel_values"
    height, width = _picture_size(settings, config)
    size = sizes.of(name, 2) or height, sizes.of(name, 3) or width
    example = picture_example(
        name, (sizes.batch(name), getattr(config, "num_channels", 3), *size), settings
    )
    example.preprocess = partial(preprocessing.picture, source, size)
    return example


def picture_example(name: str, shape: tuple[int, ...], settings: dict[str, Any]) -> Example:
    """Soft blobs of colour with a sharp-edged patch and some grain, normalised as photos are."""
    generator, (height, width) = torch.Generator().manual_seed(0), shape[2:]
    coarse = torch.rand(*shape[:2], 7, 7, generator=generator)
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


def _speech(source: HubRepo, model: Any, task: str, sizes: Sizes) -> Example:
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
    fixed = sizes.of(name, 1) if name == "input_values" else None
    axes = {key: {0: "batch_size"} | length for key in inputs}
    return Example(inputs, axes, {}, partial(preprocessing.sound, extractor, fixed))
