"""A `save_pretrained` folder as transformers loads it, with weights renamed and joined."""

import importlib.util
import os
from dataclasses import replace
from pathlib import Path

from harness.artifact.checkpoints.source import Checkpoint, in_memory
from harness.core.errors import UsageError, summarise
from harness.exporters.quiet import quiet
from harness.model.isolation import isolated


def as_transformers_loads(checkpoint: object, sources: list[Checkpoint]) -> list[Checkpoint]:
    """`sources`, with each folder that transformers would convert in its converted form."""
    items = checkpoint if isinstance(checkpoint, list | tuple) else [checkpoint]
    return [_converted(item, source) for item, source in zip(items, sources, strict=False)]


def _converted(item: object, source: Checkpoint) -> Checkpoint:
    if not isinstance(item, str | os.PathLike) or not importlib.util.find_spec("transformers"):
        return source
    if not ((folder := Path(item).expanduser()) / "config.json").is_file():
        return source
    try:
        with isolated(), quiet():
            import transformers

            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            kind = getattr(transformers, config.architectures[0])
            model, loading = kind.from_pretrained(folder, dtype="auto", output_loading_info=True)
    except Exception as error:
        raise UsageError(f"transformers cannot load {folder}: {summarise(error)}") from error
    # It fills what is missing with random numbers.
    tensors = {k: v for k, v in model.state_dict().items() if k not in loading["missing_keys"]}
    return replace(
        in_memory(f"{folder.name}, as transformers loads it", tensors), files=source.files
    )
