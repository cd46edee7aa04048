"""The same kinds in pretrained models. Each is exported once, and then edited as a file."""

import copy
from functools import cache

import onnx
import torch
from torch import nn, zeros_like

from harness import hf_case

from . import planting as p
from .models import Then
from .planting import File, pair, part, renamed, stale, stored


class Encoder(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, input_ids, attention_mask, token_type_ids):
        result = self.body(input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids)
        return result.last_hidden_state


class Sentiment(Encoder):
    def forward(self, input_ids, attention_mask):
        return self.body(input_ids, attention_mask=attention_mask).logits.argmax(-1)


def padding(inputs):
    return inputs["attention_mask"] == 0


def class_and_confidence(result):
    confidence, index = result.logits.softmax(-1).max(-1)
    return torch.stack([index.float(), confidence], -1)


def load(name, wrap, inputs, axes):
    """The model, its example, and the options of its files."""
    case = hf_case(name)
    model, args = wrap(case.model).eval(), tuple(case.kwargs[key] for key in inputs)
    graph = cache(lambda: p.export(model, args, axes))
    return model, args, {"graph": lambda: copy.deepcopy(graph()), "domains": case.domains}


def appended(change, rank):
    """As `after`, in the graph."""

    def step(graph, args):
        tail = p.export(Then(nn.Identity(), change), (torch.ones([2] * rank),), range(rank))
        tail = onnx.compose.add_prefix(tail, "tail/")
        renamed(**{"tail/output": "output"})(tail, args)
        renamed(output="tail/x")(graph, args)
        graph.graph.output[0].name = "output"
        graph.graph.node.extend(tail.graph.node)
        graph.graph.initializer.extend(tail.graph.initializer)

    return step


def wrong_epsilon(graph, args):
    for node in graph.graph.node:
        for attribute in node.attribute:
            if attribute.name == "epsilon":
                attribute.f = 1e-3


def files():
    text = "input_ids", "attention_mask", "token_type_ids"
    net, args, options = load("sentence-transformers/all-MiniLM-L6-v2", Encoder, text, (0, 1))
    options["ignore"] = padding

    def twins(kind, name, *steps, **more):
        return pair(kind, name, net, args, *steps, **options, **more)

    fault = stored("word_embeddings.weight", zeros_like, 21877)
    yield from twins(p.WEIGHT, "minilm_word_zeroed", fault, p.anonymous)
    fault = stored("position_embeddings.weight", lambda w: w.roll(1, 0), slice(470, None))
    yield from twins(p.WEIGHT, "minilm_half_positions_shifted", fault, p.half)
    fault = appended(part(1, 0, zeros_like), 3)
    yield from twins(p.QUANTIZED, "minilm_int8_first_token_zeroed", fault, p.per_channel)
    yield from twins(
        p.QUANTIZED, "minilm_int8_scaled", appended(lambda y: y * 1.2, 3), p.per_channel
    )
    fault = renamed(attention_mask="token_type_ids", token_type_ids="attention_mask")
    yield from twins(p.PORTS, "minilm_inputs_swapped", fault, renamed(input_ids="tokens"))
    axes = {0: torch.export.Dim("batch", max=64), 1: torch.export.Dim("length", max=512)}
    fault = appended(part(1, 511, zeros_like), 3)
    yield from twins(p.BOUND, "minilm_token_512_zeroed", fault, dynamic_shapes=(axes,) * 3)
    options["ignore"] = lambda inputs: inputs["attention_mask"] >= 0
    yield File(p.NOTHING, "minilm_all_ignored", net, args, appended(torch.neg, 3), **options)

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    net, args, options = load(name, Sentiment, text[:2], (0, 1))
    yield from twins(p.INSIDES, "sst2_stale_head", stored("pre_classifier.weight", stale(0.1)))
    yield from twins(p.INSIDES, "sst2_wrong_epsilon", wrong_epsilon, p.anonymous)

    name, image = "microsoft/resnet-50", ["pixel_values"]
    net, args, options = load(name, lambda body: Then(body, class_and_confidence), image, (0,))
    options["domains"] = dict(zip("x", options["domains"].values(), strict=False))
    fault = appended(part(1, 1, lambda y: y * 0.98), 2)
    yield from twins(p.PART, "resnet_confidence_low", fault)
    fault = stored("classifier.1.weight", torch.neg, 388)
    yield from twins(p.WEIGHT, "resnet_class_negated", fault, p.anonymous)
