"""The case of a model that is called once, and the assembly that all cases share."""

import unittest
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from harness.core.errors import UsageError, summarise
from harness.core.progress import LOG
from harness.model import tree
from harness.model.case import MADE_UP, Case, changed
from harness.model.isolation import isolated
from harness.sources.hub.examples import Example, only
from harness.sources.hub.files import Ports
from harness.sources.hub.skeletons import call_skeleton, is_skeleton

_PER_TOKEN = ("last_hidden_state", "token_embeddings", "logits", "start_logits", "end_logits")


def plain_case(name: str, model: Any, example: Example, ports: Ports | None) -> Case:
    model.config.use_cache = False
    kinds = example.inputs.get("token_type_ids")
    if ports and kinds is not None and "token_type_ids" not in ports and not kinds.any():
        LOG.info("%s: the file takes no token_type_ids, so the model gets none", name)
        example = only(example, example.inputs.keys() - {"token_type_ids"})
    if "input_ids" not in example.inputs:
        return assemble(name, model, example, ports)
    outputs = run(name, model, example.inputs)
    shape = example.inputs["input_ids"].shape
    pooled = "SequenceClassification" in type(model).__name__
    per_token = [
        key
        for key in _PER_TOKEN
        if key in outputs and outputs[key].shape[:2] == shape and not pooled
    ]
    return assemble(name, model, example, ports, ignore=partial(_padding, per_token))


def assemble(name: str, model: Any, example: Example, ports: Ports | None, **options: Any) -> Case:
    """A file made elsewhere brings its own axes, and may return fewer outputs."""
    if ports is None:
        outputs = tree.output_leaves(run(name, model, example.inputs))
        options |= {
            "input_names": [leaf for leaf, _ in tree.leaves(example.inputs)],
            "output_names": [leaf for leaf, value in outputs.items() if tree.is_data(value)],
            "dynamic_axes": example.axes,
        }
    options.setdefault("preprocess", example.preprocess)
    case = Case(model, kwargs=example.inputs, name=name, domains=example.domains, **options)
    return changed(case, example_label=MADE_UP)


def skipped_case(name: str, reason: str) -> Case:
    return Case(partial(_skip, reason), name=name)


def _skip(reason: str) -> None:
    raise unittest.SkipTest(reason)


def run(name: str, model: Any, inputs: Mapping[str, Any]) -> Any:
    try:
        with isolated(), torch.no_grad():
            return call_skeleton(model, dict(inputs)) if is_skeleton(model) else model(**inputs)
    except Exception as error:
        raise UsageError(
            f"{name} refuses the built-in example ({', '.join(inputs)}): {summarise(error)}. "
            "Write a Case for it."
        ) from error


def _padding(outputs: list[str], inputs: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {name: inputs["attention_mask"] == 0 for name in outputs if "attention_mask" in inputs}
