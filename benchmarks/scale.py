"""How the cost grows with cores, cases, weights and nodes, each as a ratio within one run."""

import gc
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import ROOT, in_a_process, ours, run_chosen, small_case, timed


def xdist():
    def suite(*flags):
        command = [sys.executable, "-m", "pytest", "suites", "-q", "-n", *flags]
        return timed(partial(subprocess.run, command, cwd=ROOT, check=True, capture_output=True))

    alone, shared = suite("0"), suite("2")
    print(f"the suite: {alone:.0f} s with -n 0, {shared:.0f} s with -n 2: x {alone / shared:.2f}")
    print(f"  the supervised child: x {shared / suite('2', '--parity-no-isolate'):.2f}")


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
        growth = high.with_files / low.with_files
        print(f"10 times the {what}: {many / few:.1f} x the time, {growth:.2f} x the memory")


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
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_nothing.py").write_text("def test_nothing(): pass\n")

        def run(*flags):
            command = [sys.executable, "-m", "pytest", *flags]
            options = {"cwd": folder, "check": True, "capture_output": True}
            return timed(partial(subprocess.run, command, **options))

        pairs = [(run(), run("-p", "harness.plugin")) for _ in range(20)]
    without, loaded = map(min, zip(*pairs, strict=True))
    print(f"the plugin adds {(loaded - without) * 1000:.0f} ms to a run of {without * 1000:.0f} ms")


if __name__ == "__main__":
    run_chosen(__doc__, xdist, scaling, initializers, plugin)
