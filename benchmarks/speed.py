"""The figures of docs/results.md, each a ratio within one run. Needs the `bench` extra.

The baseline is `torch.onnx.export`, one onnxruntime run and one comparison.
"""

import argparse
import contextlib
import gc
import io
import logging
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median

import psutil

ROOT = Path(__file__).parents[1]
_ROUNDS = 3


def small_case(number):
    import torch
    from torch import nn

    from harness import Case

    torch.manual_seed(number)
    width = 4 + number // 5
    layers = [
        (nn.Linear(width, 8), nn.GELU(), nn.Linear(8, 3)),
        (nn.Linear(width, 8), nn.LayerNorm(8), nn.Softmax(-1)),
        (nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.SiLU()),
        (nn.Conv1d(3, 4, 1), nn.AdaptiveAvgPool1d(1), nn.Flatten()),
        (nn.Linear(width, 6), nn.Tanh(), nn.GroupNorm(1, 3)),
    ][number % 5]
    shapes = ({0: "batch"},) if number % 2 else None
    return Case(nn.Sequential(*layers).eval(), (torch.randn(2, 3, width),), dynamic_shapes=shapes)


def plain_export(case, path=None):
    import torch

    options = {"kwargs": case.kwargs, "dynamic_shapes": case.dynamic_shapes, "verbose": False}
    return torch.onnx.export(case.model, case.args, path, dynamo=True, **options)


def baseline(case):
    import onnxruntime
    import torch
    from torch.utils._pytree import tree_leaves

    with tempfile.TemporaryDirectory() as folder:
        plain_export(case, path := f"{folder}/model.onnx")
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        ports = session.get_inputs()
        given = case.kwargs or {port.name: x for port, x in zip(ports, case.args, strict=True)}
        actual = session.run(None, {port.name: given[port.name].numpy() for port in ports})
    with torch.no_grad():
        expected = tree_leaves(case.model(*case.args, **case.kwargs))
    torch.testing.assert_close(list(map(torch.from_numpy, actual)), expected, rtol=1e-3, atol=1e-3)


def ours(case, **options):
    from harness import verify

    verify(case, **options).assert_ok()


def with_torchs_own(case):
    from torch.onnx.testing import assert_onnx_program

    assert_onnx_program(plain_export(case))


def with_onnx_diagnostic(case):
    from onnx_diagnostic.helpers import max_diff
    from onnx_diagnostic.reference import OnnxruntimeEvaluator

    proto = plain_export(case).model_proto
    feeds = {proto.graph.input[0].name: case.args[0].numpy()}
    actual = OnnxruntimeEvaluator(proto, whole=True).run(None, feeds)
    assert max_diff(case.model(*case.args).detach(), actual[0])["abs"] < 1e-3


def timed(work):
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        work()
    return time.perf_counter() - start


def small():
    """The ways take turns on each model, so that a change in the machine's load hits them all."""
    ways = {
        "baseline": baseline,
        "verify, given inputs only": partial(ours, examples=0),
        "verify, with generated inputs": ours,
        "the same, in a supervised child": partial(ours, isolate=True),
        "assert_onnx_program": with_torchs_own,
        "onnx-diagnostic": with_onnx_diagnostic,
    }
    for name, way in list(ways.items()):
        try:
            for number in (40, 41, 42):
                timed(partial(way, small_case(number)))
        except ImportError as error:
            print(f"{name} does not run here: {error}")
            del ways[name]
    seconds = Counter()
    for number in range(40):
        seconds.update(
            {name: timed(partial(way, small_case(number))) for name, way in ways.items()}
        )
    for name, total in seconds.items():
        print(
            f"{name}: {total:.1f} s, {seconds['baseline'] / total:.2f} times the baseline's speed"
        )


def _child(pipe, work, *args):
    quieten()
    pipe.send(work(*args))


def in_a_process(work, *args):
    """Its result, and its peak memory in MiB with that of its children."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=_child, args=(theirs, work, *args))
    child.start()
    theirs.close()
    watched, peak = psutil.Process(child.pid), 0
    while not ours.poll(0.05):
        with contextlib.suppress(psutil.Error):
            family = watched, *watched.children(recursive=True)
            peak = max(peak, sum(member.memory_info().rss for member in family))
    result = ours.recv()
    child.join()
    return result, peak / 2**20


class Phases(logging.Handler):
    """The seconds that pass in each step that `verify` announces."""

    def __init__(self):
        super().__init__()
        self.seconds, self._doing, self._since = Counter(), "", time.perf_counter()

    def emit(self, record):
        self.turn_to(record.getMessage())

    def turn_to(self, doing):
        self.seconds[self._doing] += time.perf_counter() - self._since
        self._doing, self._since = doing, time.perf_counter()


def _pretrained(name, way):
    from harness.core.progress import LOG
    from models_zoo.hub import CASES

    case = next(case for case in CASES if case.name == name)
    case.model = case.model()
    for number in (1, 2):
        way(small_case(number))
    logging.disable(logging.NOTSET)
    LOG.setLevel(logging.DEBUG)
    LOG.addHandler(phases := Phases())
    seconds = timed(partial(way, case))
    phases.turn_to("")
    return seconds, phases.seconds


def pretrained():
    """Medians, over processes that take turns."""
    for name in ("minilm", "distilgpt2", "resnet50"):
        runs = [in_a_process(_pretrained, name, way) for way in (baseline, ours) * _ROUNDS]
        seconds, ours_seconds = (median(run[0][0] for run in runs[i::2]) for i in (0, 1))
        memory, peak = (median(run[1] for run in runs[i::2]) for i in (0, 1))
        print(f"{name}: the baseline takes {seconds:.1f} s and {memory:,.0f} MiB")
        print(f"  verify: time x {ours_seconds / seconds:.2f}, memory x {peak / memory:.2f}")
        for phase in filter(None, runs[1][0][1]):
            print(f"    {phase}: x {median(run[0][1][phase] for run in runs[1::2]) / seconds:.2f}")


def xdist():
    def suite(workers):
        command = [sys.executable, "-m", "pytest", "suites", "-q", "-n", workers]
        return timed(partial(subprocess.run, command, cwd=ROOT, check=True, capture_output=True))

    alone, shared = suite("0"), suite("2")
    print(f"the suite: {alone:.0f} s with -n 0, {shared:.0f} s with -n 2: x {alone / shared:.2f}")


def _many_cases(count):
    ours(small_case(1))
    return timed(lambda: [ours(small_case(number % 10)) for number in range(count)])


def _many_weights(rows):
    import torch

    from harness import Case

    ours(small_case(1))
    return timed(
        partial(ours, Case(torch.nn.Linear(2048, rows), torch.randn(2, 2048)), examples=20)
    )


def _many_parts(kind, count):
    """A hand-made file, so that the exporter's own time does not count."""
    import onnx
    import torch

    from harness import Case, repair

    class Chain(torch.nn.Module):
        def __init__(self, weights):
            super().__init__()
            self.w = torch.nn.ParameterList(torch.ones(4, 4) for _ in range(weights))

        def forward(self, x):
            values = [x := x + self.w[n] if self.w else -x for n in range(count)]
            return values if kind == "outputs" else x

    is_repair, last = kind == "equal weights, in repair", range(count)[-1:]
    body = (
        f"v{n + 1} = " + (f"Add(v{n}, w{n})" if is_repair else f"Neg(v{n})") for n in range(count)
    )
    ports = ", ".join(
        f"float[4, 4] v{n + 1}" for n in (range(count) if kind == "outputs" else last)
    )
    text = '<ir_version: 9, opset_import: ["" : 18]>'
    text += f"g (float[4, 4] v0) => ({ports}) {{ {' '.join(body)} }}"
    model, case = onnx.parser.parse_model(text), Case(Chain(count * is_repair), torch.randn(4, 4))
    for number, weight in enumerate(case.model.w):
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(weight.detach().numpy(), f"w{number}")
        )
    ours(small_case(1))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := f"{folder}/m.onnx")
        if is_repair:
            return timed(lambda: repair(case, path, f"{folder}/r.onnx", examples=0).assert_ok())
        return timed(partial(ours, case, onnx=path, examples=12))


def scaling():
    parts = "outputs", "nodes", "equal weights, in repair"
    measures = [("cases", _many_cases, 10), ("weights", _many_weights, 4096)]
    for what, work, size in measures + [(kind, partial(_many_parts, kind), 200) for kind in parts]:
        (few, low), (many, high) = in_a_process(work, size), in_a_process(work, 10 * size)
        print(f"10 times the {what}: {many / few:.1f} x the time, {high / low:.2f} x the memory")


def initializers():
    import onnx
    import torch

    from harness import Case, verify

    class Sum(torch.nn.Module):
        def __init__(self, count, fill):
            super().__init__()
            self.weights = torch.nn.ParameterList(fill(4, 4) for _ in range(count))

        def forward(self, x):
            return x + torch.stack(list(self.weights)).sum(0)

    def seconds(count, fill):
        model, helper = Sum(count, fill), onnx.helper
        stored = [
            onnx.numpy_helper.from_array(w.detach().numpy(), n) for n, w in model.named_parameters()
        ]
        node = helper.make_node("Sum", ["x", *(tensor.name for tensor in stored)], ["y"])
        x, y = ([helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [4, 4])] for n in "xy")
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(
                helper.make_model(helper.make_graph([node], "g", x, y, stored)),
                path := f"{folder}/m.onnx",
            )
            case = Case(model, torch.randn(4, 4))
            return timed(lambda: verify(case, onnx=path, checks=["names", "ties"]).assert_ok())

    gc.disable()  # a full collection walks all of torch, and only the larger run would meet one
    for kind, fill in (("different", torch.randn), ("equal", torch.ones)):
        _, few, many = (seconds(count, fill) for count in (100, 1000, 10_000))
        print(f"names and ties: {many:.1f} s for 10,000 {kind} values, x {many / few:.1f} of 1,000")
    gc.enable()


def plugin():
    """A run of one empty test, with the plugin and without. The quickest has the least noise."""
    env = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_nothing.py").write_text("def test_nothing(): pass\n")

        def run(*flags):
            command = [sys.executable, "-m", "pytest", *flags]
            options = {"cwd": folder, "env": env, "check": True, "capture_output": True}
            return timed(partial(subprocess.run, command, **options))

        pairs = [(run(), run("-p", "harness.plugin")) for _ in range(20)]
    without, loaded = map(min, zip(*pairs, strict=True))
    print(f"the plugin adds {(loaded - without) * 1000:.0f} ms to a run of {without * 1000:.0f} ms")


def quieten():
    warnings.simplefilter("ignore")
    os.environ |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    logging.disable(logging.WARNING)


def main():
    measures = {m.__name__: m for m in (small, pretrained, xdist, scaling, initializers, plugin)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(measures)}")
    names = parser.parse_args().names or measures
    for name in set(names) - measures.keys():
        parser.error(f"{name} is none of {', '.join(measures)}")
    quieten()
    for name in names:
        measures[name]()


if __name__ == "__main__":
    main()
