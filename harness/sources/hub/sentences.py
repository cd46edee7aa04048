"""A sentence-transformers model: its encoder, followed by its pooling."""

import importlib
import importlib.util
from typing import Any

import torch

from harness.core.errors import UsageError
from harness.core.progress import LOG
from harness.sources.hub.signatures import with_signature
from harness.sources.hub.source import HubRepo


def pooling_of(source: HubRepo) -> list[Any] | None:
    """The modules after the encoder, if it is such a model. None if they cannot be loaded."""
    listed = source.settings("modules.json")[1:] if source.file("modules.json") else []
    if listed and importlib.util.find_spec("sentence_transformers") is None:
        LOG.info("%s: its pooling is left out without the sentence-transformers extra", source.name)
        return None
    return [_module(source, entry) for entry in listed]


def _module(source: HubRepo, entry: dict[str, str]) -> Any:
    with source.reading("pooling", "sentence_transformers") as library:
        if not entry["type"].startswith("sentence_transformers."):
            raise UsageError(f"{source.name} pools with its own {entry['type']}. Write a Case.")
        kind = library.util.import_from_string(entry["type"])
        # The library would put tanh in the place of a function that it does not trust.
        settings = (
            source.settings(f"{entry['path']}/config.json") if "Dense" in entry["type"] else {}
        )
        function = settings.get("activation_function")
        if not str(function or "torch.").startswith("torch."):
            raise UsageError(f"{source.name} pools with its own {function}. Write a Case.")
        module = kind.load(source.place, subfolder=entry["path"], revision=source.revision)
        return module.float().eval()


def with_pooling(pooling: list[Any], names_tokens: bool, model: Any) -> Any:
    """If it `names_tokens`, the outputs are those of sentence-transformers' own export."""
    pooled = with_signature(model, Pooled)
    pooled._modules = {**pooled._modules, "pooling": torch.nn.Sequential(*pooling)}
    pooled.names_tokens = names_tokens
    return pooled


class Pooled:
    pooling: torch.nn.Sequential
    names_tokens: bool

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        token_type_ids: torch.Tensor | None = None,
    ) -> dict[str, torch.Tensor]:
        kinds = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        outputs = super().forward(input_ids=input_ids, attention_mask=attention_mask, **kinds)  # type: ignore[misc]
        tokens = {"token_embeddings": outputs.last_hidden_state}
        pooled = self.pooling(tokens | {"attention_mask": attention_mask})["sentence_embedding"]
        return (tokens if self.names_tokens else dict(outputs)) | {"sentence_embedding": pooled}
