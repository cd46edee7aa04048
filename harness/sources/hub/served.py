"""A language model against a file that is made for serving, within its kernels' contract."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from harness.core.errors import UsageError
from harness.core.rules import RIGHT, UNPADDED, Rule, SizeRule, Stated
from harness.core.wording import listed
from harness.model import tree
from harness.model.case import Case, Fitting
from harness.sources.hub.examples import Example, token_range
from harness.sources.hub.files import Ports
from harness.sources.hub.genai import GenaiConfig
from harness.sources.hub.generation import PAST, PRESENT, past_after
from harness.sources.hub.plain import assemble
from harness.sources.hub.signatures import LastPrefixed, Prefixed, positions_in, with_signature

Inputs = dict[str, Any]
_IDS, _MASK, _POSITIONS, _TOTAL = (
    "input_ids",
    "attention_mask",
    "position_ids",
    "total_sequence_length",
)
_ALWAYS_ASKED_FOR = (
    *(_IDS, "logits"),
    *(f"{cache}.0.{side}" for cache in (PAST, PRESENT) for side in ("key", "value")),
)
_STEPS, _SECOND_PROMPT = 16, 5
_PASSAGE = (
    "The harbour town wakes early. Before the sun is up, the first boats come back with their "
    "catch, and the buyers walk along the quay with lamps, looking into every crate. By seven the "
    "market is loud, and by nine it is over. Then the streets belong to the children on their way "
    "to school and to the old men who sit outside the bakery and argue about the weather. Nobody "
    "here trusts the forecast on the radio. They look at the colour of the water beyond the "
    "lighthouse, and at how high the gulls are flying, and they are right more often than not. In "
    "winter the ferry runs only twice a week, so letters, flour and medicine all arrive together, "
    "and the whole town comes down to the pier to help unload them."
)


def is_served(ports: Ports) -> bool:
    has_contract = ports.kernels.counts_tokens or ports.kernels.is_unmasked
    is_built = bool(ports.genai) and ports.kernels.is_fused
    return is_built or (has_contract and any(name.startswith(PAST) for name in ports))


def served_case(name: str, model: Any, example: Example, ports: Ports) -> Case:
    """The example is a step of decoding, from which one axis leads to a batch, another to a second
    prompt and a third to a long cache. The samples are such a prompt, a padded batch and a text."""
    assert example.preprocess is not None
    if others := [n for n in ports if n not in (_IDS, _MASK, _POSITIONS) and PAST not in n]:
        raise UsageError(f"{name}: its file takes {listed(others)}. Write a Case for it.")
    is_pruned = ports.output_shapes.get("logits", ())[1:2] == (1,)
    model, encode = (
        with_signature(model, LastPrefixed if is_pruned else Prefixed),
        example.preprocess,
    )
    numbers = {f"{PAST}.{number}.key": number for number in range(len(ports))}
    model.rooms = rooms = {numbers[n]: room for n, room in ports.rooms.items() if n in numbers}
    dtypes = {n: getattr(torch, str(ports[n].dtype)) for n in (_IDS, _MASK) if n in ports}
    longest = _longest(model, ports)

    def prompt_of(ids: torch.Tensor, mask: torch.Tensor) -> Inputs:
        most = None if longest is None else max(longest - _STEPS, longest // 2)
        inputs = {_IDS: ids[:, :most], _MASK: mask[:, :most]}
        return {
            n: tensor.to(dtypes.get(n, tensor.dtype), copy=True) for n, tensor in inputs.items()
        }

    def on_a_cache(ids: torch.Tensor, new: int) -> Inputs:
        whole = prompt_of(ids, torch.ones_like(ids))
        past = past_after(name, model, {n: tensor[:, :-new] for n, tensor in whole.items()})
        return {_IDS: whole[_IDS][:, -new:].clone(), _MASK: whole[_MASK], PAST: past}

    def from_the_start(inputs: Inputs) -> Inputs:
        empty = [
            {
                side: t.new_zeros(len(inputs[_IDS]), t.shape[1], rooms.get(number, 0), t.shape[3])
                for side, t in layer.items()
            }
            for number, layer in enumerate(step[PAST])
        ]
        return prompt_of(inputs[_IDS], inputs[_MASK]) | {PAST: empty}

    text = encode(_PASSAGE)
    step, second = (on_a_cache(text[_IDS][:, : 8 + 2 * n], n) for n in (1, _SECOND_PROMPT))
    batch = _padded_batch(text[_IDS], is_ragged=ports.kernels.counts_tokens and not rooms)
    axes = {_IDS: {0: "batch_size", 1: "sequence_length"}, _MASK: {0: "batch_size", 1: _TOTAL}}
    for number, layer in enumerate(step[PAST]):
        length = {} if number in rooms else {2: "past_sequence_length"}
        axes |= {f"{PAST}.{number}.{side}": {0: "batch_size"} | length for side in layer}
    case = assemble(
        name,
        model,
        Example(step, axes, {_IDS: token_range(model), PAST: None}),
        ports,
        dynamic_axes=axes,
        samples=[
            *[second] * ports.kernels.counts_tokens,
            from_the_start(batch),
            from_the_start(text),
        ],
        preprocess=lambda content: from_the_start(encode(content)),
        feedback={_IDS: _next_token, _MASK: _one_more, PAST: PRESENT},
        steps=_STEPS,
        ignore=partial(_padding, is_pruned, rooms),
        valid=_contract(ports, longest),
    )
    positions = partial(_positions, ports[_POSITIONS].dtype if _POSITIONS in ports else None)
    case.fitting = Fitting(
        {_POSITIONS: positions}, scored_from=len(case.samples) - 1, goes_by_name=True
    )
    return case


def _longest(model: Any, ports: Ports) -> int | None:
    """What the folder promises, so that a table which is shorter than that is a fault."""
    promised = ports.genai and ports.genai.context_length
    own = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return promised or ports.kernels.positions or own


def _contract(ports: Ports, longest: int | None) -> list[Rule]:
    # Without GroupQueryAttention, the builder's causal mask is square or a single row.
    rules: list[Rule] = [
        UNPADDED,
        Stated("one new token at a time on a cache", _is_first_or_single),
    ]
    if ports.kernels.counts_tokens:
        rules = [
            RIGHT,
            Stated("each row's cache is its first places", _counts_fit),
            Stated("several new tokens on a cache need batch=1", _is_one_row_or_token),
        ]
    if ports.rooms:
        rules.append(Stated("a windowed cache takes no padded prompt", _has_no_padded_prompt))
    return rules + [SizeRule(_TOTAL, "<=", longest or 0)] * bool(longest)


def _counts_fit(inputs: Inputs) -> bool:
    """No row is empty, and the mask is as wide as the longest."""
    mask = inputs[_MASK]
    return bool(mask.any(1).all() and mask.any(0).all() and inputs[_IDS].numel())


def _is_one_row_or_token(inputs: Inputs) -> bool:
    return len(inputs[_IDS]) == 1 or _is_first_or_single(inputs)


def _is_first_or_single(inputs: Inputs) -> bool:
    return inputs[_IDS].shape[1] in (1, inputs[_MASK].shape[1])


def _has_no_padded_prompt(inputs: Inputs) -> bool:
    return inputs[_IDS].shape[1] == 1 or bool(inputs[_MASK].all())


def _padded_batch(ids: torch.Tensor, is_ragged: bool) -> Inputs:
    rows = ids[0, : min(ids.shape[1] // 2, 12) * 2].reshape(2, -1)
    mask = torch.ones_like(rows)
    mask[0, rows.shape[1] // 2 :] = int(not is_ragged)
    return {_IDS: rows, _MASK: mask}


def _next_token(inputs: Inputs, outputs: Inputs) -> torch.Tensor:
    logits = outputs["logits"]
    last = (inputs[_MASK].sum(1) - 1).clamp(max=logits.shape[1] - 1)
    return logits[torch.arange(len(logits)), last].argmax(-1, True)


def _one_more(inputs: Inputs, outputs: Inputs) -> torch.Tensor:
    return torch.nn.functional.pad(inputs[_MASK], (1, 0), value=1)


def _positions(dtype: str | None, inputs: Inputs) -> torch.Tensor:
    positions = positions_in(inputs[_MASK], inputs[_IDS].shape[1])
    return positions.to(getattr(torch, dtype or "int64"))


def _padding(is_pruned: bool, rooms: dict[int, int], inputs: Inputs) -> dict[str, torch.Tensor]:
    is_pad, ignored = inputs[_MASK] == 0, dict[str, torch.Tensor]()
    for number, layer in enumerate(inputs[PAST]):
        places = torch.arange(rooms.get(number, is_pad.shape[1]))
        is_empty = (places >= inputs[_MASK].sum(1, True))[:, None]
        ignored |= {f"{PRESENT}.{number}.{side}": is_empty for side in layer}
    is_first_call = is_pad.shape == inputs[_IDS].shape
    return ignored | ({"logits": is_pad[:, -1:] if is_pruned else is_pad} if is_first_call else {})


def as_configured(case: Case, config: GenaiConfig) -> Case:
    """With the names by which onnxruntime-genai looks for the ports."""
    own = {usual: name for name, usual in config.usual_names.items()}
    needed = frozenset(own.get(name, name) for name in _ALWAYS_ASKED_FOR)
    case.fitting = replace(case.fitting, goes_by_name=True, configured_ports=needed)
    if any(usual != name for usual, name in own.items()):
        outputs = ["logits", *(name for name, _ in tree.leaves(case.kwargs.get(PAST, []), PRESENT))]
        case.input_names = tuple(own.get(name, name) for name, _ in tree.leaves(case.kwargs))
        case.output_names = tuple(own.get(name, name) for name in outputs)
        derived = {own.get(name, name): make for name, make in case.fitting.inputs.items()}
        case.fitting = replace(case.fitting, inputs=derived)
    return case
