"""A tiny model of each type that the installed transformers lists, made by rule with no download.

`models_zoo.architectures:llama` is one case, and `CASES` has all that the rules can build.
"""

import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from harness import Case, UsageError
from models_zoo.architectures.examples import example_for
from models_zoo.architectures.tiny import VOCABULARY, tiny_config
from models_zoo.shelf import with_distinct_weights

_MOST_WEIGHTS, _MOST_CLASSES = 2 * 10**7, 2
# What most people export of a type, first.
_TASKS = ["SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "MASKED_LM", "CAUSAL_LM"]
_TASKS += ["IMAGE_CLASSIFICATION", "OBJECT_DETECTION"]
_NAMES = [*(f"MODEL_FOR_{task}_MAPPING_NAMES" for task in _TASKS), "MODEL_MAPPING_NAMES"]
_NAMES += (name for name in vars(modeling_auto) if re.fullmatch("MODEL_FOR_.*_NAMES", name))
_TABLES = [getattr(modeling_auto, name) for name in _NAMES]
# Shuffled, so that the first of them are a fair sample, which a new type hardly changes.
TYPES = sorted(
    (kind for kind in transformers.CONFIG_MAPPING if any(kind in table for table in _TABLES)),
    key=lambda kind: zlib.crc32(kind.encode()),
)


def case_of(kind: str) -> Case:
    """Raises what kept the first way from giving a model that runs, if no way gives one."""
    listed = (table[kind] for table in _TABLES if kind in table)
    names = [*dict.fromkeys(some if isinstance(some, str) else some[0] for some in listed)]
    errors = []
    for is_narrow, name in product((True, False), names[:_MOST_CLASSES]):
        try:
            return _case(kind, partial(_built, getattr(transformers, name), kind, is_narrow))
        except Exception as error:
            errors.append(error)
    raise errors[0]


def _case(kind: str, build: Callable[[], Any]) -> Case:
    with torch.device("meta"):
        skeleton = build()
    if (size := skeleton.num_parameters()) > _MOST_WEIGHTS:
        raise ValueError(f"the rules leave it {size:,} weights")
    inputs, axes = example_for(type(skeleton), skeleton.config)
    factory = partial(_model, build, kind)
    factory.__doc__ = f"{type(skeleton).__name__} from {', '.join(inputs)}"
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        outputs = factory()(**inputs)
    masked = inputs.get("attention_mask", torch.zeros(())).shape
    per_token = [n for n, v in outputs.items() if masked and getattr(v, "shape", ())[:2] == masked]
    return Case(
        factory,
        kwargs=inputs,
        name=kind,
        input_names=[*inputs],
        dynamic_axes=axes,
        domains={n: (0, min(int(inputs[n].max()), VOCABULARY - 1)) for n in inputs if "_ids" in n},
        ignore=partial(_padding, per_token) if per_token else None,
    )


def _built(model_class: Any, kind: str, is_narrow: bool) -> Any:
    """As an `hf:` model is loaded, and with no cache."""
    config = tiny_config(kind, is_narrow)
    for part in (config, *(getattr(config, name) for name in config.sub_configs)):
        if part is not None:
            part.use_cache = False
    return model_class._from_config(config, dtype=torch.float32, attn_implementation="eager")


def _model(build: Callable[[], Any], kind: str) -> Any:
    return with_distinct_weights(build(), kind).eval()


def _padding(outputs: list[str], inputs: dict[str, Any]) -> dict[str, torch.Tensor]:
    return dict.fromkeys(outputs, inputs["attention_mask"] == 0)


def __getattr__(name: str) -> Any:
    if name in TYPES:
        try:
            return case_of(name)
        except Exception as error:
            raise UsageError(f"The rules build no tiny {name}: {error!r}") from error
    if name != "CASES":
        raise AttributeError(name)
    cases = []
    for kind in TYPES:
        with suppress(Exception):  # docs/architectures.md has each with its reason
            cases.append(case_of(kind))
    return cases
