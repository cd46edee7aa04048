"""Cases for generative models: one graph for the prompt and for each step after it."""

from typing import Any

import torch

from harness.api.hub.examples import Example, only, token_range
from harness.api.hub.plain import Ports, assemble, plain_case, run
from harness.api.hub.signatures import Causal, Decoder, with_signature
from harness.core.errors import UsageError
from harness.model import tree
from harness.model.case import Case

_PAST = "past_key_values"
_STEP_AXES = {0: "batch_size", 1: "sequence_length"}
_PAST_AXES = {0: "batch_size", 2: "past_sequence_length"}
_NEW_TOKENS = 3  # in the example, as an exporter takes a size of 0 or 1 to be fixed
_OLD_TOKENS = 4


def causal_case(name: str, model: Any, example: Example, ports: Ports | None) -> Case:
    if "attention_mask" not in example.inputs:
        return assemble(name, with_signature(model, Causal), example, ports)
    ids, mask = example.inputs["input_ids"], example.inputs["attention_mask"]
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    prompt = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
    limit = getattr(model.config, "max_position_embeddings", None) or 512
    domains = {"input_ids": token_range(model), "position_ids": (0, limit - 1)}
    example = Example(prompt, dict.fromkeys(prompt, _STEP_AXES), domains)
    if ports is not None:
        example = only(example, {"input_ids", "attention_mask"} | ports.keys())
    model, prompt = with_signature(model, Causal), example.inputs
    if not _takes_cache(ports):
        return assemble(name, model, example, ports, ignore=_padding)

    axes = example.axes | {"attention_mask": {0: "batch_size", 1: "total_sequence_length"}}
    split = ids.shape[1] - _NEW_TOKENS
    rest = {key: tensor[:, split:].clone() for key, tensor in prompt.items()}
    past = _past_after(name, model, {key: t[:, :split] for key, t in prompt.items()})
    inputs = rest | {"attention_mask": mask.clone(), _PAST: past}
    feedback = {"attention_mask": _longer_mask, "position_ids": _next_position}
    feedback = {key: function for key, function in feedback.items() if key in prompt}
    example = Example(inputs, axes, example.domains)
    return _cached(name, model, example, ports, prompt, feedback, ignore=_padding)


def encoder_case(name: str, model: Any, example: Example, ports: Ports | None) -> Case:
    return plain_case(name, model.get_encoder(), example, ports)


def decoder_case(name: str, model: Any, example: Example, ports: Ports | None) -> Case:
    encoded = run(name, model.get_encoder(), example.inputs).last_hidden_state
    context = {"encoder_hidden_states": encoded}
    context_axes = {0: "batch_size"}
    if "input_ids" in example.inputs:
        context["encoder_attention_mask"] = example.inputs["attention_mask"]
        context_axes[1] = "encoder_sequence_length"
    starts = (
        getattr(c, "decoder_start_token_id", None) for c in (model.generation_config, model.config)
    )
    start = next((token for token in starts if token is not None), None)
    if start is None:
        raise UsageError(f"{name}: its configuration has no decoder_start_token_id.")
    model, ids = with_signature(model, Decoder), torch.full((len(encoded), 1), start)
    while ids.shape[1] < _OLD_TOKENS + _NEW_TOKENS:  # the model's own first words
        outputs = run(name, model, {"input_ids": ids} | context)
        ids = torch.cat([ids, _next_token({}, outputs)], 1)

    axes = {"input_ids": _STEP_AXES} | dict.fromkeys(context, context_axes)
    domains = {"input_ids": token_range(model), "encoder_hidden_states": None}
    if not _takes_cache(ports):
        return assemble(name, model, Example({"input_ids": ids} | context, axes, domains), ports)
    past = _past_after(name, model, {"input_ids": ids[:, :_OLD_TOKENS]} | context)
    inputs = {"input_ids": ids[:, _OLD_TOKENS:].clone(), **context, _PAST: past}
    prompt = {"input_ids": ids[:, :1].clone()}
    return _cached(name, model, Example(inputs, axes, domains), ports, prompt, {})


def _takes_cache(ports: Ports | None) -> bool:
    return ports is None or any(name.startswith(_PAST) for name in ports)


def _past_after(name: str, model: Any, inputs: dict[str, Any]) -> Any:
    past = run(name, model, inputs | {_PAST: []})["present"]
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
    past = example.inputs[_PAST]
    axes = example.axes | {leaf: _PAST_AXES for leaf, _ in tree.leaves(past, _PAST)}
    empty = tree.map_leaves(past, lambda _, tensor: tensor[:, :, :0].clone())
    return assemble(
        name,
        model,
        Example(example.inputs, axes, example.domains | {_PAST: None}),
        ports,
        samples=[prompt | {_PAST: empty}],
        feedback={"input_ids": _next_token, **feedback, _PAST: "present"},
        **options,
    )


def _next_token(inputs: dict[str, Any], outputs: dict[str, Any]) -> torch.Tensor:
    return outputs["logits"][:, -1:].argmax(-1)


def _longer_mask(inputs: dict[str, Any], outputs: dict[str, Any]) -> torch.Tensor:
    return torch.nn.functional.pad(inputs["attention_mask"], (0, 1), value=1)


def _next_position(inputs: dict[str, Any], outputs: dict[str, Any]) -> torch.Tensor:
    return inputs["position_ids"][:, -1:] + 1


def _padding(inputs: dict[str, Any]) -> dict[str, torch.Tensor]:
    """What a pad position computes is never read, neither its logits nor its place in the cache."""
    is_pad = inputs["attention_mask"] == 0
    cache = tree.leaves(inputs.get(_PAST, []), "present")
    new = is_pad[:, is_pad.shape[1] - inputs["input_ids"].shape[1] :]
    return {"logits": new} | {name: is_pad[:, None] for name, _ in cache}
