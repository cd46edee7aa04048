"""How often the planted node is the one named, and how fast it is found.

usage: python benchmarks/first_wrong_node.py accuracy|speed
"""

import argparse
import logging
import random
import statistics
import tempfile
import time
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

import onnx
import torch
from mutants import KINDS, mutants_of

import models_zoo
from harness import Case, export, verify
from harness.diagnose.nodes import NodeSearch

MODELS = ("bert_encoder", "gpt_decoder", "llama_decoder", "vit", "resnet", "unet")
FAULTS = 100
QUICK = {"providers": ["cpu"], "checks": ["export", "outputs"]}


def accuracy(folder):
    """Each file is judged twice: as exported, and with every trace of its exporter removed."""
    zoo = {case.name: case for case in models_zoo.CASES}
    graphs = {name: onnx.load(export(zoo[name], folder / "m.onnx").path) for name in MODELS}
    pools = {name: list(mutants_of(graph)) for name, graph in graphs.items()}
    rng, named, path = random.Random(0), Counter(), folder / "mutant.onnx"
    sizes = defaultdict(list)
    while named["planted"] < FAULTS:
        name, kind = MODELS[named["planted"] % len(MODELS)], rng.choice(KINDS)
        mutant = rng.choice([mutant for mutant in pools[name] if mutant.kind == kind])
        graph = mutant.applied_to(graphs[name])
        onnx.save(graph, path)
        found = verify(zoo[name], onnx=path, diagnose=False, **QUICK).findings
        if not found or {finding.code for finding in found} != {"value"}:
            continue  # equivalent, or refused with a message that names a node anyway
        pools[name].remove(mutant)
        named["planted"] += 1
        for way in ("as exported", "anonymous"):
            finding = verify(zoo[name], onnx=path, **QUICK).findings[0]
            span = finding.diagnosis.span if finding.diagnosis else ()
            holds = not {finding.node, *span}.isdisjoint(mutant.nodes)
            named[way, "span" if span else "node", holds] += 1
            sizes[way] += [len(span)] * bool(span)
            if not holds:
                print(
                    f"missed {way}: {name}, {kind}: {mutant.what}; {finding.node} {span}",
                    flush=True,
                )
            graph.producer_name = ""
            for node in graph.graph.node:
                del node.metadata_props[:]
            onnx.save(graph, path)
    for way in ("as exported", "anonymous"):
        node, span = (named[way, kind, True] for kind in ("node", "span"))
        length = statistics.median(sizes[way] or [0])
        print(f"{way}: of {FAULTS}, {node} named and {span} in a span (median {length} nodes)")


def speed(folder):
    """A Llama whose SiLU is translated 1% too large."""
    import transformers
    from onnxscript import opset18 as op
    from torch.onnx.verification import verify_onnx_program

    def silu(x):
        return op.Mul(op.Mul(x, op.Sigmoid(x)), op.Constant(value_float=1.01))

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    config = transformers.LlamaConfig(num_hidden_layers=4, vocab_size=128, use_cache=False, **sizes)
    torch.manual_seed(0)
    model, ids = transformers.LlamaForCausalLM(config).eval(), torch.randint(128, (2, 16))
    options = {"custom_translation_table": {torch.ops.aten.silu.default: silu}}

    seconds = Counter()

    def timed(method):
        def run(*args):
            start = time.perf_counter()
            result = method(*args)
            seconds["the node"] += time.perf_counter() - start
            return result

        return run

    methods = {name: timed(getattr(NodeSearch, name)) for name in ("__init__", "find")}
    start = time.perf_counter()
    with mock.patch.multiple(NodeSearch, **methods):
        (finding,) = verify(Case(model, (ids,)), export_options=options, **QUICK).findings
    seconds["all of verify, with every export"] = time.perf_counter() - start
    print(finding.message)
    assert finding.diagnosis.module == "model.layers.0.mlp.act_fn"

    program = torch.onnx.export(model, (ids,), dynamo=True, verbose=False, **options)
    start = time.perf_counter()
    values = verify_onnx_program(program, compare_intermediates=True)
    theirs = time.perf_counter() - start
    print(f"verify_onnx_program: {theirs:.1f} s for {len(values)} values")
    for what, ours in seconds.items():
        print(f"{what}: {ours:.2f} s, {theirs / ours:.0f} times faster")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["accuracy", "speed"])
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        {"accuracy": accuracy, "speed": speed}[parser.parse_args().measure](Path(scratch))
