"""How many planted faults each way of checking catches, and how often it cries wolf.

usage: python benchmarks/planted_faults.py [--per-kind N] [--hub]
"""

import argparse
import contextlib
import os
import random
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import torch
from mutants import KINDS, mutants_of
from torch.utils import _pytree

import models_zoo
from harness import Case, ExportError, export, verify

CHECKERS = ("onnx-parity", "assert_close", "rtol=atol=1e-3")
CHECKS = ["export", "outputs", "state", "generated"]
OPTIONS = {"checks": CHECKS, "providers": ["cpu"], "diagnose": False}
KNOWN = Path(__file__).parents[1] / "suites" / "known_faults.toml"


def tensors(value):
    return [leaf for leaf in _pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def session_of(model):
    return onnxruntime.InferenceSession(model.SerializeToString(), None, ["CPUExecutionProvider"])


def run(session, inputs):
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def by_hand(expected, actual):
    """Whether each hand-written comparison complains."""
    for tolerance in ({}, {"rtol": 1e-3, "atol": 1e-3}):
        try:
            torch.testing.assert_close(list(map(torch.from_numpy, actual)), expected, **tolerance)
            yield False
        except AssertionError:
            yield True


def correct_exports(cases, folder):
    """Each case with no known fault, its export, its example inputs and its eager results."""
    for case in cases:
        with contextlib.suppress(ExportError):
            path = export(case, folder / f"{case.name}.onnx").path
            report = verify(case, known_faults=KNOWN, **OPTIONS)
            if any(finding.known for finding in report.findings):
                continue
            if any(t.dtype == torch.bfloat16 for t in tensors(case.args)):
                continue  # numpy cannot feed it
            torch.manual_seed(0)
            model = case.model()
            module = model.module() if isinstance(model, torch.export.ExportedProgram) else model
            args, kwargs = case.args, case.kwargs
            with torch.no_grad():
                expected = tensors(module(*args, **kwargs))
            graph, inputs = onnx.load(path), [t.numpy() for t in tensors((args, kwargs))]
            is_flat = (len(inputs), len(expected)) == (
                len(graph.graph.input),
                len(graph.graph.output),
            )
            expected = [torch.view_as_real(t) if t.is_complex() else t for t in expected]
            if is_flat and not any(np.iscomplexobj(array) for array in inputs):
                options = {name: getattr(case, name) for name in ("dynamic_shapes", "ignore")}
                built = Case(model, args, kwargs, case.name, **options)
                yield built, graph, inputs, expected, not report.ok


def runnable_mutants(case, graph, inputs, has_enough):
    """Each with its number, its graph, and its results on the example or None if it has none."""
    mutants = list(mutants_of(graph)) if graph.ByteSize() < 10**7 else []
    random.Random(case.name).shuffle(mutants)
    for number, mutant in enumerate(mutants):
        if not has_enough(mutant.kind):
            changed, actual = mutant.applied_to(graph), None
            with contextlib.suppress(Exception):
                onnx.checker.check_model(changed, full_check=True)
                actual = run(session_of(changed), inputs)
            yield number, mutant, changed, actual


def is_equivalent(case, original, mutant):
    """Whether the two graphs compute the same function, shown without the harness.

    They must agree to 1e-11 in float64, on 200 random inputs with ties and of several sizes. The
    reference evaluator does the arithmetic, so nothing is fused or folded away.
    """
    wide = [onnx.reference.ReferenceEvaluator(in_float64(model)) for model in (original, mutant)]
    rng = np.random.default_rng(0)
    for number in range(200):
        feeds, sizes = {}, {}
        for port, example in zip(
            original.graph.input, tensors((case.args, case.kwargs)), strict=True
        ):
            shape = [
                sizes.setdefault(dim.dim_param, int(rng.integers(1, size + 1)))
                if dim.dim_param and number % 2
                else size
                for dim, size in zip(port.type.tensor_type.shape.dim, example.shape, strict=True)
            ]
            example = example.numpy()
            if example.dtype.kind == "f":
                array = rng.normal(size=shape) * 10 ** rng.uniform(-3, 1)
                array = array.round() if number % 3 == 1 else array  # zeros and ties
                feeds[port.name] = array.astype(np.float64 if example.itemsize > 2 else np.float16)
            else:
                feeds[port.name] = rng.choice(example.ravel(), shape)
        try:
            expected = wide[0].run(None, feeds)
        except Exception:
            if number == 0:
                return False
            continue
        try:
            for ours, theirs in zip(expected, wide[1].run(None, feeds), strict=True):
                np.testing.assert_allclose(theirs, ours, rtol=1e-11, atol=1e-11, strict=True)
        except Exception:
            return False
    return True


def is_undone(original, mutant, folder):
    """Whether onnxruntime's own optimiser turns both into the same nodes and weights."""
    graphs = []
    for model in (original, mutant):
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(folder / "optimised.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        graphs.append(onnx.load(options.optimized_model_filepath).graph)

    def parts(graph):
        for node in graph.node:
            node.attribute.sort(key=lambda attribute: attribute.name)
        return sorted(part.SerializeToString() for part in (*graph.node, *graph.initializer))

    return parts(graphs[0]) == parts(graphs[1])


def in_float64(model):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    single, double = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for tensor in (*model.graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == single:
            array = onnx.numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == single:
            attribute.i = double
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--per-kind", type=int, default=6, help="mutants for each graph")
    parser.add_argument("--hub", action="store_true", help="count false alarms on those too")
    options = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    warnings.simplefilter("ignore")
    folder = Path(os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", tempfile.mkdtemp()))
    counts, alarms, graphs = {kind: Counter() for kind in KINDS}, Counter(), 0

    cases = list(models_zoo.CASES)
    if options.hub:
        from models_zoo.hub import CASES

        cases += CASES
    for case, graph, inputs, expected, has_alarm in correct_exports(cases, folder):
        graphs += 1
        verdicts = has_alarm, *by_hand(expected, run(session_of(graph), inputs))
        alarms.update(name for name, fires in zip(CHECKERS, verdicts, strict=True) if fires)
        planted = Counter()
        for number, mutant, changed, actual in runnable_mutants(
            case, graph, inputs, lambda kind, planted=planted: planted[kind] == options.per_kind
        ):
            count = counts[mutant.kind]
            if actual is None:
                count["refused"] += 1  # any check at all would catch it
                continue
            onnx.save(changed, path := folder / "mutant.onnx")
            # A new name for each, so that none profits from another's failing input.
            case.name = f"{case.name.partition('#')[0]}#{number}"
            is_caught = not verify(case, onnx=path, **OPTIONS).ok
            if not is_caught:
                fate = "equivalent" if is_equivalent(case, graph, changed) else "missed"
                fate = "undone" if fate == "missed" and is_undone(graph, changed, folder) else fate
                print(f"{fate}: {case.name}, {mutant.kind}: {mutant.what}", flush=True)
                count[fate] += 1
                if fate != "missed":
                    continue
            verdicts = is_caught, *by_hand(expected, actual)
            count.update(name for name, fires in zip(CHECKERS, verdicts, strict=True) if fires)
            count["planted"] += 1
            planted[mutant.kind] += 1

    counts["all"] = total = sum(counts.values(), Counter())
    print(f"\n| Fault | Planted | {' | '.join(CHECKERS)} |\n|---|---|---|---|---|")
    for kind, count in counts.items():
        shares = (f"{count[name] / max(count['planted'], 1):.1%}" for name in CHECKERS)
        print(f"| {kind} | {count['planted']} | {' | '.join(shares)} |")
    print(f"| false alarms | {graphs} graphs | {' | '.join(str(alarms[n]) for n in CHECKERS)} |")
    print(
        f"\nMissed: {total['missed']}. Left out: {total['equivalent']} equivalent, "
        f"{total['undone']} that onnxruntime undoes, {total['refused']} that do not run."
    )


if __name__ == "__main__":
    main()
