"""onnxruntime-genai's `genai_config.json`, which its builder and Olive write beside a file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError
from harness.core.files import read_json

_NAME = "genai_config.json"
_MOST_LAYERS = 10_000
# The usual name of each port, by its key. `%d` is the number of a layer.
_USUAL = {
    **{name: name for name in ("input_ids", "attention_mask", "position_ids", "logits")},
    "past_key_names": "past_key_values.%d.key",
    "past_value_names": "past_key_values.%d.value",
    "present_key_names": "present.%d.key",
    "present_value_names": "present.%d.value",
}


@dataclass(frozen=True)
class GenaiConfig:
    """`usual_names` is by the names that the ports have in `file`."""

    file: Path
    usual_names: dict[str, str]
    context_length: int | None


def config_in(folder: Path) -> GenaiConfig | None:
    """Of a decoder alone. Olive may keep it in the folder `model`."""
    paths = (home / _NAME for home in (folder, folder / "model"))
    if (path := next(filter(Path.is_file, paths), None)) is None:
        return None
    settings = read_json(path)
    try:
        return None if "encoder" in settings["model"] else _parsed(settings["model"], path.parent)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        why = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} is no configuration of onnxruntime-genai: {why}.") from None


def config_of(file: Path) -> GenaiConfig | None:
    config = config_in(file.parent)
    return config if config and config.file == file else None


def _parsed(model: Any, folder: Path) -> GenaiConfig:
    decoder = model["decoder"]
    name, layers = Path(decoder["filename"]), decoder["num_hidden_layers"]
    if name.is_absolute() or ".." in name.parts:
        raise ValueError(f"its file {name} lies outside its folder")
    if not (isinstance(layers, int) and 0 < layers <= _MOST_LAYERS):
        raise ValueError(f"num_hidden_layers must be a whole number from 1 to {_MOST_LAYERS}")
    own = {**decoder.get("inputs", {}), **decoder.get("outputs", {})}
    for key in own.keys() & _USUAL.keys():
        if not (own[key] and isinstance(own[key], str)):
            raise ValueError(f"{key} must be a name, not {own[key]!r}")
    names = {
        own[key].replace("%d", str(layer)): _USUAL[key].replace("%d", str(layer))
        for key in own.keys() & _USUAL.keys()
        for layer in range(layers)
    }
    return GenaiConfig(folder / name, names, int(model.get("context_length", 0)) or None)
