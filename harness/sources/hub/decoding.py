"""Whole sequences, decoded by an encoder's and a decoder's files on each other's outputs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.core.arrays import Array
from harness.core.errors import FaultError, UsageError
from harness.core.findings import Finding
from harness.core.providers import Provider
from harness.model.case import Case
from harness.model.copying import Copier
from harness.reference.feedback import Decoding
from harness.reference.variants.rounding import Widener, widen
from harness.runtime.session import Runtime
from harness.sources.hub.examples import Example
from harness.sources.hub.files import Ports
from harness.sources.hub.generation import BRANCH, PAST, PRESENT, first_words
from harness.sources.hub.plain import run

_TOKENS = 24
_ROUTES = (
    ("encoder_model", "decoder_model", "decoder_with_past_model"),
    ("encoder_model", "decoder_model_merged", "decoder_model_merged"),
)
Call = Callable[[Mapping[str, Array]], dict[str, Array]]


@dataclass(frozen=True)
class Chain:
    """PyTorch decodes with no cache at all. The files get its tokens, so that a near tie does not
    part the two."""

    model: Any
    example: Example

    def decodings(
        self, parts: Mapping[str, Case], runtime: Runtime, provider: Provider, timeout: float
    ) -> Iterator[Decoding]:
        if not (routes := [route for route in _ROUTES if parts.keys() >= {*route}]):
            return
        limit = getattr(
            self.model.config.get_text_config(decoder=True), "max_position_embeddings", None
        )
        _, ids = first_words("decoding", self.model, self.example, min(_TOKENS, limit or _TOKENS))
        inputs = self.example.inputs | {"decoder_input_ids": ids, "use_cache": False}
        logits, wide = run("decoding", self.model, inputs).logits.numpy(), None
        with suppress(UsageError), Widener(False):
            copy = Copier(lambda storage: storage.to(widen(storage.dtype))).module(self.model)
            wide = run("decoding", copy, inputs).logits
        for route in routes:
            actual: Array | Finding
            try:
                with ExitStack() as stack:
                    calls = {
                        n: _open(parts[n], stack, runtime, provider, timeout) for n in {*route}
                    }
                    actual = self._decode(ids.numpy(), *(calls[name] for name in route))
            except FaultError as fault:
                actual = fault.finding
            yield Decoding(route, logits, None if wide is None else wide.numpy(), actual)

    def _decode(self, ids: Array, encoder: Call, first: Call, later: Call) -> Array:
        values = {name: tensor.numpy() for name, tensor in self.example.inputs.items()}
        values["encoder_hidden_states"] = next(iter(encoder(values).values()))
        if "input_ids" in values:
            values["encoder_attention_mask"] = values["attention_mask"]
        logits = []
        for step in range(ids.shape[1]):
            values |= {"input_ids": ids[:, step : step + 1], "cache_position": np.array([step])}
            outputs = (later if step else first)(values | {BRANCH: np.array([step > 0])})
            logits.append(outputs.pop("logits"))
            kept = (name for name in outputs if not step or ".encoder." not in name)
            values |= {name.replace(PRESENT, PAST, 1): outputs[name] for name in kept}
        return np.concatenate(logits, 1)


def _open(
    case: Case, stack: ExitStack, runtime: Runtime, provider: Provider, timeout: float
) -> Call:
    assert case.fitted_to is not None
    ports = Ports(case.fitted_to)
    session = stack.enter_context(
        stack.enter_context(runtime.apart()).open(case.fitted_to, provider, timeout)
    )

    def call(values: Mapping[str, Any]) -> dict[str, Any]:
        if missing := [n for n in ports if n not in values and n not in case.fitting.inputs]:
            text = f"{case.name} takes {missing[0]}, which no earlier file returns"
            raise FaultError(Finding("name", missing[0], text, cause="unbound-input"))
        feeds = {
            name: values[name]
            if name in values
            else case.fitting.inputs[name](dict(values)).numpy()
            for name in ports
        }
        return dict(zip(ports.outputs, session.run(feeds), strict=True))

    return call
