"""The case of a transformers model that was watched while it generated."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from harness.core.errors import UsageError
from harness.model.case import GIVEN, Case, changed
from harness.model.inputs.call import Call
from harness.sources.hub.examples import Example
from harness.sources.hub.generation import OLD_TOKENS, PAST, causal_case

_LEAST_TOKENS = 2 * OLD_TOKENS


def has_a_cache(kwargs: Mapping[str, Any]) -> bool:
    return any(map(_is_a_cache, kwargs.values()))


def _is_a_cache(value: object) -> bool:
    return hasattr(value, "get_seq_length")


def with_plain_cache(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Only whether it is filled. It changes in place, and the tokens give its content again."""
    plain = {name: value for name, value in kwargs.items() if not _is_a_cache(value)}
    for cache in filter(_is_a_cache, kwargs.values()):
        plain[PAST] = bool(cache.get_seq_length())
    return plain


def generation_case(name: str, model: Any, calls: Sequence[Call]) -> Case:
    """Each prompt is a sample, which is then decoded on its own cache."""
    prompts = [_text(call.arguments) for call in calls if not call.kwargs.get(PAST)]
    if getattr(model.config, "is_encoder_decoder", False) or not (prompts and all(prompts)):
        raise UsageError(
            f"{name}: record follows the cache of a decoder that starts from input_ids alone. For "
            "any other model with a transformers cache, use hf_case."
        )
    longest = max(prompts, key=lambda prompt: prompt["input_ids"].shape[1])
    rows, length = longest["input_ids"].shape
    # An exporter takes a size of 0 or 1 to be fixed.
    picks = torch.arange(max(length, _LEAST_TOKENS)).clamp(max=length - 1)
    text = {key: t[:, picks].repeat(1 + (rows == 1), 1) for key, t in longest.items()}
    case = causal_case(name, model, Example(text, {}, {}, dict), None)
    assert case.preprocess is not None
    samples = tuple(map(case.preprocess, prompts))
    return changed(case, samples=samples, preprocess=None, example_label=GIVEN)


def _text(inputs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    ids, mask = inputs.get("input_ids"), inputs.get("attention_mask")
    others = {name for name, value in inputs.items() if torch.is_tensor(value)}
    others -= {"input_ids", "attention_mask", "position_ids", "cache_position"}
    if ids is None or others:
        return {}
    is_plain = mask is not None and mask.shape == ids.shape
    return {"input_ids": ids, "attention_mask": mask if is_plain else torch.ones_like(ids)}
