"""Example inputs for a tiny model, by the parameters of its `forward`."""

import inspect
from typing import Any

import torch

from models_zoo.architectures.tiny import VOCABULARY

Inputs = dict[str, torch.Tensor]
Axes = dict[str, dict[int, str]]
_BATCH, _TOKENS, _ANSWER, _SIDE, _SAMPLES, _FRAMES = 2, 11, 5, 64, 1600, 48


def example_for(kind: Any, config: Any) -> tuple[Inputs, Axes]:
    """A model that generates from text and pictures gets only the text."""
    parameters = inspect.signature(kind.forward).parameters
    main = (
        kind.main_input_name if isinstance(kind.main_input_name, str) else kind.main_input_name[0]
    )
    has_towers = "return_loss" in parameters and "pixel_values" in parameters
    names = ["input_ids", "pixel_values"] if has_towers else [main]
    names = [name for name in names if name in parameters] or ["pixel_values"]
    needed = (
        n for n, p in parameters.items() if p.default is p.empty and p.kind < p.VAR_POSITIONAL
    )
    names += [name for name in needed if name not in ("self", *names)]
    names += ["decoder_input_ids"] * ("decoder_input_ids" in parameters)
    names += ["attention_mask"] * ("input_ids" in names and "attention_mask" in parameters)
    generator = torch.Generator().manual_seed(0)
    made = {name: _input(name, config, generator) for name in names if name in parameters}
    if "attention_mask" in made:
        made["attention_mask"][0][0, -3:] = 0
    return {n: tensor for n, (tensor, _) in made.items()}, {
        n: axes for n, (_, axes) in made.items()
    }


def _input(
    name: str, config: Any, generator: torch.Generator
) -> tuple[torch.Tensor, dict[int, str]]:
    def floats(*shape: int) -> tuple[torch.Tensor, dict[int, str]]:
        return torch.randn(_BATCH, *shape, generator=generator), {0: "batch"}

    def setting(*names: str, default: Any) -> Any:
        homes = config, *(getattr(config, f"{n}_config", None) for n in ("vision", "encoder"))
        found = (getattr(home, name, None) for name in names for home in homes)
        return next(filter(None, found), default)

    if name == "attention_mask":
        return torch.ones(_BATCH, _TOKENS, dtype=torch.int64), {0: "batch", 1: "length"}
    if name.endswith("input_ids"):
        length, axis = (_TOKENS, "length") if name == "input_ids" else (_ANSWER, "answer")
        high = min(getattr(config.get_text_config(), "vocab_size", None) or VOCABULARY, VOCABULARY)
        ids = torch.randint(high // 4, high, (_BATCH, length), generator=generator)
        return ids, {0: "batch", 1: axis}
    if name.startswith("pixel_values"):
        side = setting("image_size", default=_SIDE)
        sides = [side] * 2 if isinstance(side, int) else side
        is_video = name.endswith("videos") or hasattr(config, "num_frames")
        frames = [setting("num_frames", "frames_per_clip", default=2)] * is_video
        return floats(*frames, setting("num_channels", default=3), *sides)
    if name == "input_values":
        return floats(*[1] * hasattr(config, "codebook_size"), _SAMPLES)
    if name == "input_features":
        bins = setting("num_mel_bins", "feature_projection_input_dim", "input_dim", default=80)
        window = getattr(config, "max_source_positions", None)
        return (
            floats(bins, 2 * window)
            if window and "num_mel_bins" in vars(config)
            else floats(_FRAMES, bins)
        )
    raise LookupError(f"there is no rule for its input {name}")
