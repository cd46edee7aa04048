"""Cases for generative models: one graph for the prompt and for each step after it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from harness.core.errors import UsageError
from harness.model import tree
from harness.model.case import Case, Fitting
from harness.sources.hub.examples import Example, Preprocess, Sizes, only, token_range
from harness.sources.hub.files import Ports
from harness.sources.hub.plain import assemble, plain_case, run
from harness.sources.hub.signatures import Causal, Decoder, Prompted, with_signature

PAST, PRESENT, BRANCH = "past_key_values", "present", "use_cache_branch"
_STEP_AXES = {0: "batch_size", 1: "sequence_length"}
_PAST_AXES = {0: "batch_size", 2: "past_sequence_length"}
_NEW_TOKENS = 3  # in the example, as an exporter takes a size of 0 or 1 to be fixed
OLD_TOKENS = 4


def causal_case(name: str, model: Any, example: Example, ports: Ports | None) -> Case:
    if "attention_mask" not in example.inputs:
        return assemble(name, with_signature(model, Causal), example, ports)
    prompt = _with_positions(example.inputs)
    ids, mask = prompt["input_ids"], prompt["attention_mask"]
    limit = getattr(model.config, "max_position_embeddings", None) or 512
    domains = {"input_ids": token_range(model), "position_ids": (0, limit - 1)}
    preprocess = partial(_then, example.preprocess, _with_positions)
    example = Example(prompt, dict.fromkeys(prompt, _STEP_AXES), domains, preprocess)
    if ports is not None:
        example = only(example, {"input_ids", "attention_mask"} | ports.keys())
    if not _takes_cache(ports):
        cache = ports.outputs_under(PRESENT) if ports else []
        model = with_signature(model, Prompted if cache else Causal)
        return assemble(name, model, example, ports, ignore=partial(_padding, cache=cache))

    model, prompt = with_signature(model, Causal), example.inputs
    axes = example.axes | {"attention_mask": {0: "batch_size", 1: "total_sequence_length"}}
    split = ids.shape[1] - _new_tokens(ports)
    rest = {key: tensor[:, split:].clone() for key, tensor in prompt.items()}
    past = past_after(name, model, {key: t[:, :split] for key, t in prompt.items()})
    inputs = rest | {"attention_mask": mask.clone(), PAST: past}
    feedback = {"attention_mask": _longer_mask, "position_ids": _next_position}
    feedback = {key: function for key, function in feedback.items() if key in prompt}
    example = replace(example, inputs=inputs, axes=axes)
    case = _cached(name, model, example, ports, prompt, feedback, ignore=_padding)
    case.fitting = Fitting({BRANCH: _has_a_past})
    return case


def encoder_case(name: str, model: Any, example: Example, ports: Ports | None) -> Case:
    return plain_case(name, model.get_encoder(), example, ports)


def decoder_case(name: str, model: Any, example: Example, ports: Ports | None) -> Case:
    context, ids = first_words(name, model, example)
    has_text = "encoder_attention_mask" in context
    context_axes = {0: "batch_size"} | ({1: "encoder_sequence_length"} if has_text else {})
    axes = {"input_ids": _STEP_AXES} | dict.fromkeys(context, context_axes)
    domains = {"input_ids": token_range(model), "encoder_hidden_states": None}
    start = partial(start_of, name, model)
    example = Example(
        {"input_ids": ids} | context, axes, domains, partial(_then, example.preprocess, start)
    )
    model = with_signature(model, Decoder)
    if not _takes_cache(ports):
        return assemble(name, model, example, ports)
    past = past_after(name, model, {"input_ids": ids[:, :OLD_TOKENS]} | context)
    inputs = {"input_ids": ids[:, OLD_TOKENS:].clone(), **context, PAST: past}
    return _cached(
        name, model, replace(example, inputs=inputs), ports, {"input_ids": ids[:, :1].clone()}, {}
    )


def start_of(name: str, model: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    """The decoder's inputs for its first call, from the encoder's."""
    encoded = run(name, model.get_encoder(), inputs).last_hidden_state
    configs = model.generation_config, model.config
    starts = (getattr(config, "decoder_start_token_id", None) for config in configs)
    if (start := next((token for token in starts if token is not None), None)) is None:
        raise UsageError(f"{name}: its configuration has no decoder_start_token_id.")
    mask = {"encoder_attention_mask": inputs["attention_mask"]} if "input_ids" in inputs else {}
    return {
        "input_ids": torch.full((len(encoded), 1), start),
        "encoder_hidden_states": encoded,
    } | mask


def first_words(
    name: str, model: Any, example: Example, count: int = OLD_TOKENS + _NEW_TOKENS
) -> tuple[dict[str, Any], torch.Tensor]:
    """What the decoder gets from the encoder, and the tokens that it then picks."""
    context, decoder = start_of(name, model, example.inputs), with_signature(model, Decoder)
    ids = context.pop("input_ids")
    while ids.shape[1] < count:
        ids = torch.cat([ids, next_token({}, run(name, decoder, {"input_ids": ids} | context))], 1)
    return context, ids


def _then(first: Any, second: Preprocess, content: Any) -> dict[str, Any]:
    return second(first(content))


def _with_positions(inputs: dict[str, Any]) -> dict[str, Any]:
    ids, mask = inputs["input_ids"], inputs["attention_mask"]
    return {
        "input_ids": ids,
        "attention_mask": mask,
        "position_ids": (mask.cumsum(1) - 1).clamp(min=0),
    }


def _new_tokens(ports: Ports | None) -> int:
    return Sizes.fixed_by(ports).of("input_ids", 1) or _NEW_TOKENS


def _has_a_past(inputs: dict[str, Any]) -> torch.Tensor:
    return torch.tensor([inputs[PAST][0]["key"].shape[2] > 0])


def _takes_cache(ports: Ports | None) -> bool:
    return ports is None or any(name.startswith(PAST) for name in ports)


def past_after(name: str, model: Any, inputs: dict[str, Any]) -> Any:
    past = run(name, model, inputs | {PAST: []})["present"]
    if not past or not all(torch.is_tensor(t) and t.dim() == 4 for _, t in tree.leaves(past)):
        raise UsageError(f"{name} keeps no plain cache of keys and values. Write a Case for it.")
    return tree.map_leaves(past, lambda _, tensor: tensor.contiguous())


def _cached(
    name: str,
    model: Any,
    example: Example,
    ports: Ports | None,
    prompt: dict[str, Any],
    feedback: dict[str, Any],
    **options: Any,
) -> Case:
    """The example is in mid-text, and the sample is the prompt with an empty cache."""
    past = example.inputs[PAST]
    axes = example.axes | {leaf: _PAST_AXES for leaf, _ in tree.leaves(past, PAST)}

    def from_the_start(inputs: dict[str, Any]) -> dict[str, Any]:
        rows = len(inputs["input_ids"])
        empty = tree.map_leaves(past, lambda _, t: t.new_zeros(rows, t.shape[1], 0, t.shape[3]))
        return inputs | {PAST: empty}

    takes_prompts = Sizes.fixed_by(ports).of("input_ids", 1) in (None, prompt["input_ids"].shape[1])
    return assemble(
        name,
        model,
        Example(example.inputs, axes, example.domains | {PAST: None}),
        ports,
        samples=[from_the_start(prompt)] * takes_prompts,
        preprocess=partial(_then, example.preprocess, from_the_start),
        feedback={"input_ids": next_token, **feedback, PAST: "present"},
        **options,
    )


def next_token(inputs: dict[str, Any], outputs: dict[str, Any]) -> torch.Tensor:
    return outputs["logits"][:, -1:].argmax(-1)


def _longer_mask(inputs: dict[str, Any], outputs: dict[str, Any]) -> torch.Tensor:
    return torch.nn.functional.pad(inputs["attention_mask"], (0, 1), value=1)


def _next_position(inputs: dict[str, Any], outputs: dict[str, Any]) -> torch.Tensor:
    return inputs["position_ids"][:, -1:] + 1


def _padding(inputs: dict[str, Any], cache: Sequence[str] = ()) -> dict[str, torch.Tensor]:
    """What a pad position computes is never read, neither its logits nor its place in the cache."""
    is_pad = inputs["attention_mask"] == 0
    cache = cache or [name for name, _ in tree.leaves(inputs.get(PAST, []), PRESENT)]
    new = is_pad[:, is_pad.shape[1] - inputs["input_ids"].shape[1] :]
    return {"logits": new} | dict.fromkeys(cache, is_pad[:, None])
