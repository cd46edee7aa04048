"""Pretrained models. Importing this needs the `hub` extra, and downloads from Hugging Face."""

from typing import Any

import torch
import transformers
from torch import nn

from harness import Case

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_DISTILGPT2 = "distilbert/distilgpt2"
_RESNET50 = "microsoft/resnet-50"
_TEXT = [
    "The ferry leaves at dawn, unless the fog has not lifted from the harbour by then.",
    "Seventeen is a prime number.",
]


def _pretrained(kind: Any, name: str, **settings: Any) -> nn.Module:
    if type(torch.empty(0)) is torch.Tensor:
        return kind.from_pretrained(name, **settings).eval()
    # In fake mode there is nothing to load weights into, so the configuration is enough.
    return kind.from_config(transformers.AutoConfig.from_pretrained(name, **settings)).eval()


def minilm() -> nn.Module:
    """A trained encoder, whose outputs move by less than 1e-4 when an epsilon is wrong."""
    return _pretrained(transformers.AutoModel, _MINILM)


def distilgpt2() -> nn.Module:
    """A 154 MB tied embedding, and logits large enough to break a fixed tolerance."""
    return _pretrained(transformers.AutoModelForCausalLM, _DISTILGPT2, use_cache=False)


def resnet50() -> nn.Module:
    """53 trained BatchNorms, each folded into the convolution before it."""
    return _pretrained(transformers.AutoModelForImageClassification, _RESNET50)


def _text_case(factory: Any, name: str) -> Case:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = dict(tokenizer(_TEXT, padding=True, return_tensors="pt"))
    shapes = {name: {0: "batch", 1: "length"} for name in inputs}
    return Case(factory, kwargs=inputs, dynamic_shapes=shapes, ignore=_padding)


def _padding(inputs: dict[str, Any]) -> torch.Tensor:
    """A pad on the left sees no key. The zoo has that fault as sdpa_bool_mask_hidden_row."""
    return inputs["attention_mask"] == 0


def _smooth_images() -> torch.Tensor:
    """Blobs of colour: nearer to a photograph than white noise is."""
    coarse = torch.randn(2, 3, 14, 14, generator=torch.Generator().manual_seed(0))
    return nn.functional.interpolate(coarse, size=224, mode="bicubic")


CASES = [
    _text_case(minilm, _MINILM),
    _text_case(distilgpt2, _DISTILGPT2),
    Case(resnet50, (_smooth_images(),), dynamic_shapes=({0: "batch"},)),
]
