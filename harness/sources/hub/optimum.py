"""Optimum's decoders, which cache cross-attention too: the first, the later, and both merged."""

from functools import partial
from typing import Any

import torch

from harness.model import tree
from harness.model.case import Case, Fitting
from harness.sources.hub.examples import Example, Sizes, token_range
from harness.sources.hub.files import Ports
from harness.sources.hub.generation import (
    BRANCH,
    OLD_TOKENS,
    PAST,
    PRESENT,
    first_words,
    next_token,
    start_of,
)
from harness.sources.hub.plain import assemble, run
from harness.sources.hub.signatures import CrossCached, with_signature

Inputs = dict[str, Any]
_STATES, _MASK = "encoder_hidden_states", "encoder_attention_mask"


def has_cross_cache(ports: Ports) -> bool:
    return any(".encoder." in name for name in (*ports, *ports.outputs))


def decoder_cases(name: str, model: Any, example: Example, ports: Ports) -> dict[str, Case]:
    """By what to add to the file's name. A merged file has a case for each of its branches."""
    if BRANCH in ports:
        later = _later(f"{name}.with_past", model, example, ports)
        return {"": _first(name, model, example, ports), ".with_past": later}
    takes_cache = any(port.startswith(PAST) for port in ports)
    return {"": (_later if takes_cache else _first)(name, model, example, ports)}


def _first(name: str, model: Any, example: Example, ports: Ports) -> Case:
    context, ids = first_words(name, model, example, Sizes.fixed_by(ports).of("input_ids", 1) or 3)

    def preprocess(content: Any) -> Inputs:
        return start_of(name, model, example.preprocess(content) if example.preprocess else {})

    domains = {"input_ids": token_range(model), _STATES: None}
    inputs = Example({"input_ids": ids} | context, {}, domains, preprocess)
    case = assemble(name, with_signature(model, CrossCached), inputs, ports)
    case.dynamic_axes = _axes(case, ports)
    unused = {
        n: partial(_no_past, port.shape, port.dtype) for n, port in ports.items() if PAST in n
    }
    case.fitting = Fitting(unused | {BRANCH: partial(_branch, False), "cache_position": _positions})
    return case


def _later(name: str, model: Any, example: Example, ports: Ports) -> Case:
    decoder = with_signature(model, CrossCached)

    def after(context: Inputs, ids: torch.Tensor) -> Inputs:
        outputs = run(name, decoder, context | {"input_ids": ids})
        past = tree.map_leaves(outputs[PRESENT], lambda _, tensor: tensor.contiguous())
        given = {key: value for key, value in context.items() if key == _MASK or key in ports}
        return {"input_ids": next_token({}, outputs), **given, PAST: past}

    def preprocess(content: Any) -> Inputs:
        context = start_of(name, model, example.preprocess(content) if example.preprocess else {})
        return after(context, context.pop("input_ids"))

    inputs = after(*first_words(name, model, example, OLD_TOKENS))
    layers = range(len(inputs[PAST]))
    feedback = {f"{PAST}.{n}.decoder": f"{PRESENT}.{n}.decoder" for n in layers}
    domains = {"input_ids": token_range(model), PAST: None} | dict.fromkeys(
        inputs.keys() & {_STATES}
    )
    case = assemble(
        name,
        decoder,
        Example(inputs, {}, domains, preprocess),
        ports,
        feedback={"input_ids": next_token, **feedback},
    )
    case.dynamic_axes = _axes(case, ports)
    case.dynamic_axes["input_ids"].pop(1, None)  # a later call takes the one token just picked
    empty = frozenset(name for name in ports.outputs if BRANCH in ports and ".encoder." in name)
    case.fitting = Fitting({BRANCH: partial(_branch, True), "cache_position": _positions}, empty)
    return case


def _axes(case: Case, ports: Ports) -> dict[str, dict[int, str]]:
    """Those that the file leaves open, under names that say which sizes go together."""
    sizes, axes = Sizes.fixed_by(ports), {}
    for name, _ in tree.leaves(case.kwargs):
        is_encoders = "encoder" in name
        length = "encoder_sequence_length" if is_encoders else "decoder_sequence_length"
        names = {0: "batch_size", 1: length}
        if name.startswith(PAST):
            names = {0: "batch_size", 2: length if is_encoders else f"past_{length}"}
        axes[name] = {axis: symbol for axis, symbol in names.items() if not sizes.of(name, axis)}
    return axes


def _branch(has_past: bool, inputs: Inputs) -> torch.Tensor:
    return torch.tensor([has_past])


def _positions(inputs: Inputs) -> torch.Tensor:
    past = inputs[PAST][0]["decoder"]["key"].shape[2] if PAST in inputs else 0
    return torch.arange(inputs["input_ids"].shape[1]) + past


def _no_past(shape: Any, dtype: Any, inputs: Inputs) -> torch.Tensor:
    rest = (size if isinstance(size, int) else 0 for size in shape[1:])
    return torch.zeros(len(inputs["input_ids"]), *rest, dtype=getattr(torch, dtype))
