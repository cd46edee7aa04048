"""Of the planted faults that are caught in a float32 file, how many are in half, int8 and int4?

usage: python benchmarks/rounded_faults.py [--per-kind N] [--seed N] [MODEL ...]

A fault is planted in the float32 graph, which is then converted. The peers get the example alone.
"""

import argparse
import contextlib
import copy
import logging
import os
import random
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import torch
from hidden import planting
from mutants import mutants_of
from onnx import numpy_helper
from onnxruntime import quantization

import models_zoo
from harness import export, verify

SMALL = "bert_encoder", "gpt_decoder", "llama_decoder", "resnet", "vit"
PRETRAINED = "minilm", "distilgpt2", "resnet50"
SWAPS = {"Erf": "Tanh", "Relu": "Softplus", "Tanh": "Softsign", "Sigmoid": "HardSigmoid"}
LEAST_COSINE = 0.99


def of_tensors(fits, change):
    """A kind of fault in one stored tensor."""

    def places(model):
        constants = (n.attribute[0].t for n in model.graph.node if n.op_type == "Constant")
        tensors = [*model.graph.initializer, *constants]
        return [t for t in tensors if t.data_type == t.FLOAT and fits(tuple(t.dims))]

    def plant(model, chance):
        tensor = chance.choice(places(model))
        array = numpy_helper.to_array(tensor).copy()
        changed = change(array, np.random.default_rng(chance.getrandbits(32)))
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(changed, "f", order="C"), tensor.name))
        return tensor.name

    return plant


def one_line(factor):
    def change(array, chance):
        array[chance.integers(len(array))] *= factor
        return array

    return change


def of_mutants(kind):
    def plant(model, chance):
        mutant = chance.choice([one for one in mutants_of(model) if one.kind == kind])
        mutant.change(model.graph)
        return mutant.what

    return plant


def other_activation(model, chance):
    node = chance.choice([node for node in model.graph.node if node.op_type in SWAPS])
    node.op_type = SWAPS[node.op_type]
    return node.name


def is_matrix(shape):
    return sum(size > 1 for size in shape) > 1


KINDS = {
    "an attribute": of_mutants("attribute"),
    "operands swapped": of_mutants("operands"),
    "a node dropped": of_mutants("dropped node"),
    "another activation": other_activation,
    "a constant 5% off": of_tensors(lambda shape: np.prod(shape) == 1, lambda a, _: a * 1.05),
    "a weight 2% off": of_tensors(is_matrix, lambda a, _: a * 1.02),
    "a weight transposed": of_tensors(
        lambda shape: is_matrix(shape) and shape[-1] == shape[-2] > 1,
        lambda a, _: a.swapaxes(-1, -2),
    ),
    "a line zeroed": of_tensors(is_matrix, one_line(0)),
    "a line doubled": of_tensors(is_matrix, one_line(2)),
    "a bias zeroed": of_tensors(lambda shape: len(shape) == 1 < shape[0], lambda a, _: a * 0),
    "a weight 5% stale": of_tensors(
        is_matrix, lambda a, chance: a + 0.05 * a.std() * chance.standard_normal(a.shape)
    ),
}


def int8(graph, feeds):
    """Static where there are convolutions, and else dynamic, as is usual."""
    if not any(node.op_type == "Conv" for node in graph.graph.node):
        return planting.per_channel(graph, None)
    batches = ({k: v * np.float32(scale) for k, v in feeds.items()} for scale in (1, 1.5))
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    options = {"per_channel": True, "reduce_range": True}
    options["activation_type"] = quantization.QuantType.QUInt8
    return planting.through_disk(quantization.quantize_static, graph, reader, **options)


# With the tolerance that `assert_close` gets; its default would fail every right file.
FORMATS = {"half": (planting.half, 1e-2), "int8": (int8, 0.1), "int4": (planting.int4, 0.5)}


def first_output(path, feeds):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return torch.from_numpy(session.run(None, feeds)[0]).double().flatten()


def fails(case, path):
    """The given inputs are part of the whole run, and far quicker."""
    options = {"onnx": path, "providers": ["cpu"], "diagnose": False}
    options["checks"] = ["export", "outputs", "generated", "names"]  # a stock export repeats a tie
    given = verify(case, examples=0, **options)
    is_wrong = any(finding.severity == "error" for finding in given.findings)
    return is_wrong or not verify(case, **options).ok


def verdicts(case, model, feeds, expected, folder):
    """For each format that has something to convert, who fails the file."""
    for name, (convert, tolerance) in FORMATS.items():
        try:
            lowered = convert(copy.deepcopy(model), feeds)
            onnx.save(lowered, path := folder / "lowered.onnx")
            actual = first_output(path, feeds)
        except Exception:
            continue
        if name != "int4" or any(node.op_type == "MatMulNBits" for node in lowered.graph.node):
            cosine = torch.cosine_similarity(actual, expected, 0)
            is_close = torch.allclose(actual, expected, tolerance, tolerance)
            peers = {"cosine": not cosine >= LEAST_COSINE, "assert_close": not is_close}
            yield name, {"onnx-parity": fails(case, path), **peers}


def run(case, folder, per_kind, seed, counts):
    file = export(case, folder / "model.onnx", "torchscript")
    model, given = onnx.load(file.path), [*case.args, *case.kwargs.values()]
    by_name = {k: v for k, v in case.kwargs.items() if torch.is_tensor(v)}
    feeds = {
        port.name: by_name.get(port.source, tensor).numpy()
        for port, tensor in zip(file.schema.inputs, given, strict=False)
    }
    expected = first_output(file.path, feeds)
    for name, failing in verdicts(case, model, feeds, expected, folder):
        counts.update([(name, "right"), *((name, "right", k) for k, v in failing.items() if v)])
        print(f"{'FALSE ALARM' if failing['onnx-parity'] else 'ok'} {case.name} {name}", flush=True)
    for kind, plant in KINDS.items():
        chance, found = random.Random(f"{seed} {case.name} {kind}"), 0
        for _ in range(6 * per_kind):
            try:
                where = plant(wrong := copy.deepcopy(model), chance)
                onnx.save(wrong, path := folder / "wrong.onnx")
                runs = first_output(path, feeds).shape == expected.shape
            except Exception:
                continue
            if runs and fails(case, path):
                for name, failing in verdicts(case, wrong, feeds, expected, folder):
                    caught = ((name, "wrong", k) for k, v in failing.items() if v)
                    counts.update([(name, "wrong"), *caught])
                    if not failing["onnx-parity"]:
                        print(f"MISS {case.name} {name}: {kind} in {where}", flush=True)
                if (found := found + 1) == per_kind:
                    break


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=SMALL, help=f"also {', '.join(PRETRAINED)}")
    parser.add_argument("--per-kind", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    options, counts, start = parser.parse_args(), Counter(), time.monotonic()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(4)
    cases = {case.name: case for case in models_zoo.CASES}
    if {*options.models} - cases.keys():
        from models_zoo.hub import CASES

        cases |= {case.name: case for case in CASES}
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(sys.stdout):
            os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = folder
            run(cases[name], Path(folder), options.per_kind, options.seed, counts)
    print("| Format | Check | Faults caught | False alarms |\n|---|---|--:|--:|")
    for name in FORMATS:
        for check in ("onnx-parity", "cosine", "assert_close"):
            cells = (f"{counts[name, k, check]} of {counts[name, k]}" for k in ("wrong", "right"))
            print(f"| {name} | {check} | {' | '.join(cells)} |")
    print(f"{time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
