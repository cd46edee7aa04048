"""Signatures of plain tensors for transformers' generative models, with Optimum's port names.

Each is mixed into the model's own class. A wrapper would put a prefix on every weight's name.
"""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch

Past = list[dict[str, Any]]


def with_signature(model: Any, signature: type) -> Any:
    """A model that shares the weights of `model`, and is called as `signature` says."""
    adapted = copy.copy(model)
    adapted.__class__ = type(type(model).__name__, (signature, type(model)), {})
    return adapted


def adapted_like(adapted: Any, whole: Any) -> Callable[[Any], Any]:
    """What made `adapted` of `whole`, to be done to another model of its kind."""
    signature, *others = type(adapted).__bases__
    if others and others[0] is type(whole):
        return lambda model: with_signature(model, signature)
    return (lambda model: model) if adapted is whole else (lambda model: model.get_encoder())


class _OwnForward:
    def _own_forward(self, cache: Any, **inputs: Any) -> Any:
        forward = super().forward  # type: ignore[misc]
        accepted = inspect.signature(forward).parameters
        inputs = {name: v for name, v in inputs.items() if name in accepted and v is not None}
        if cache is not None:
            inputs["past_key_values" if "past_key_values" in accepted else "cache"] = cache
        return forward(**inputs, use_cache=cache is not None).logits


class Causal(_OwnForward):
    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        position_ids: torch.Tensor | None = None,
        past_key_values: Past | None = None,
    ) -> dict[str, Any]:
        if past_key_values and attention_mask is not None:
            # transformers would pad or cut a mask of another length, which no graph does.
            past = past_key_values[0]["key"].shape[2]
            torch._check(attention_mask.shape[1] == past + input_ids.shape[1])
        cache = None if past_key_values is None else _cache_of(past_key_values)
        logits = self._own_forward(
            cache, input_ids=input_ids, attention_mask=attention_mask, position_ids=position_ids
        )
        return {"logits": logits} | ({} if cache is None else {"present": _tensors_of(cache)})


class Prompted(Causal):
    """The first call alone, which returns a cache and takes none."""

    def forward(  # type: ignore[override]
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        position_ids: torch.Tensor | None = None,
    ) -> dict[str, Any]:
        return super().forward(input_ids, attention_mask, position_ids, [])


class Prefixed(Causal):
    """As GroupQueryAttention serves it: each row's tokens are the first places of its cache. The
    cache of a layer in `rooms` has that many places, for the latest tokens.

    transformers adds new tokens at the end of a whole cache, so each row is moved there and back.
    """

    rooms: Mapping[int, int]

    def forward(  # type: ignore[override]
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, past_key_values: Past
    ) -> dict[str, Any]:
        (batch, new), total = input_ids.shape, attention_mask.shape[1]
        positions, counts = positions_in(attention_mask, new), attention_mask.sum(1, True)
        if not self.rooms and (batch == 1 or total == new):
            return super().forward(input_ids, attention_mask, positions, past_key_values)
        pads, past = (total - counts) * (total > new), []
        for number, layer in enumerate(past_key_values):
            torch._check(layer["key"].shape[2] == self.rooms.get(number, total - new))
            evicted = (counts - new - self.rooms.get(number, total)).clamp(min=0)
            past.append(_moved(layer, total - new, -pads - evicted))
        mask = attention_mask.flip(1) if total > new else attention_mask
        results = super().forward(input_ids, mask, positions, past)
        rooms = (self.rooms.get(number, total) for number in range(len(results["present"])))
        present = [
            _moved(layer, room, pads + (counts - room).clamp(min=0))
            for layer, room in zip(results["present"], rooms, strict=True)
        ]
        return results | {"present": present}


class LastPrefixed(Prefixed):
    """With the logits of the last place alone."""

    def forward(  # type: ignore[override]
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, past_key_values: Past
    ) -> dict[str, Any]:
        results = super().forward(input_ids, attention_mask, past_key_values)
        return results | {"logits": results["logits"][:, -1:]}


def positions_in(mask: torch.Tensor, new: int) -> torch.Tensor:
    """Of the new tokens, if any pads are on the right."""
    return (mask.sum(1, True) - new).clamp(min=0) + torch.arange(new, device=mask.device)


def _moved(layer: dict[str, Any], length: int, starts: torch.Tensor) -> dict[str, Any]:
    """So many places from each row's start. Those outside the cache are never read."""
    places = (torch.arange(length, device=starts.device) + starts)[:, None, :, None]
    places = places.clamp(0, layer["key"].shape[2] - 1)
    return {
        name: rows.gather(2, places.expand(-1, rows.shape[1], -1, rows.shape[3]))
        for name, rows in layer.items()
    }


class Decoder(_OwnForward):
    """The cache is that of self-attention. Cross-attention reads the encoder's result each time."""

    def forward(
        self,
        input_ids: torch.Tensor,
        encoder_hidden_states: torch.Tensor,
        encoder_attention_mask: torch.Tensor | None = None,
        past_key_values: Past | None = None,
    ) -> dict[str, Any]:
        from transformers import EncoderDecoderCache
        from transformers.modeling_outputs import BaseModelOutput

        own = cache = None
        if past_key_values is not None:
            own = _cache_of([layer["decoder"] for layer in past_key_values])
            cache = EncoderDecoderCache(own, _cache_of([]))
        logits = self._own_forward(
            cache,
            decoder_input_ids=input_ids,
            encoder_outputs=BaseModelOutput(encoder_hidden_states),
            attention_mask=encoder_attention_mask,
        )
        if own is None:
            return {"logits": logits}
        return {"logits": logits, "present": [{"decoder": layer} for layer in _tensors_of(own)]}


class CrossCached(_OwnForward):
    """Optimum's decoders. The first call fills the cache of cross-attention, and later ones read
    that and not the encoder's result."""

    config: Any

    def forward(
        self,
        input_ids: torch.Tensor,
        encoder_hidden_states: torch.Tensor | None = None,
        encoder_attention_mask: torch.Tensor | None = None,
        past_key_values: Past | None = None,
    ) -> dict[str, Any]:
        from transformers import EncoderDecoderCache
        from transformers.modeling_outputs import BaseModelOutput

        past = past_key_values or []
        own, cross = (_cache_of([layer[side] for layer in past]) for side in ("decoder", "encoder"))
        if encoder_hidden_states is None:  # only its shape is read
            config = getattr(self.config, "encoder", self.config)
            batch, _, length, _ = (key := past[0]["encoder"]["key"]).shape
            encoder_hidden_states = key.new_zeros(batch, length, config.hidden_size)
        logits = self._own_forward(
            EncoderDecoderCache(own, cross),
            decoder_input_ids=input_ids,
            encoder_outputs=BaseModelOutput(encoder_hidden_states),
            attention_mask=encoder_attention_mask,
        )
        present = [{"decoder": layer} for layer in _tensors_of(own)]
        for layer, crossed in zip(present, [] if past else _tensors_of(cross), strict=False):
            layer["encoder"] = crossed
        return {"logits": logits, "present": present}


class Contrastive:
    """A model of texts and pictures, without the inner results of its two towers."""

    def forward(
        self,
        input_ids: torch.Tensor,
        pixel_values: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
    ) -> dict[str, torch.Tensor]:
        forward = super().forward  # type: ignore[misc]
        outputs = forward(
            input_ids=input_ids, pixel_values=pixel_values, attention_mask=attention_mask
        )
        return {name: value for name, value in outputs.items() if torch.is_tensor(value)}


def _cache_of(past: Past) -> Any:
    from transformers import DynamicCache

    cache = DynamicCache()
    for index, layer in enumerate(past):
        cache.update(layer["key"], layer["value"], index)
        # As they came: joined to the empty tensor that a layer starts with, they would be copied.
        cache.layers[index].keys, cache.layers[index].values = layer["key"], layer["value"]
    return cache


def _tensors_of(cache: Any) -> Past:
    return [{"key": layer.keys, "value": layer.values} for layer in cache.layers]
