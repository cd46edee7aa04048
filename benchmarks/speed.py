"""What a verdict costs, each figure as a ratio within one run. Needs the `bench` extra.

The baseline is `torch.onnx.export`, one onnxruntime run and one comparison.
"""

import gc
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median

from timing import ROOT, in_a_process, ours, peak_of, run_chosen, small_case, timed

_ROUNDS = 3
_RELEASED = "ed4c67d"
_LLAMA_1B = {
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "vocab_size": 32000,
}
_MODEL = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 3)).eval()
x, shapes = torch.randn(2, 8), ({0: "batch"},)
"""
_AS_A_CASE = """
from harness import Case
case = Case(model, (x,), dynamic_shapes=shapes)
"""
_LARGE_SCRIPT = """
import torch, transformers
model = transformers.AutoModel.from_pretrained("intfloat/e5-small-v2").eval()
ids, shapes = torch.randint(999, 9999, (2, 16)), ({0: "batch", 1: "length"},)
torch.onnx.export(model, (ids,), "script1.onnx", dynamic_shapes=shapes)
"""
_BY_HAND = """
import onnxruntime
torch.onnx.export(model, (x,), "model.onnx", dynamo=True, dynamic_shapes=shapes)
(actual,) = onnxruntime.InferenceSession("model.onnx").run(None, {"input": x.numpy()})
torch.testing.assert_close(torch.from_numpy(actual), model(x))
"""


def _axes_of(case):
    """The baseline must export the same dynamic axes, however the case spells them."""
    return case.dynamic_shapes or (
        case.dynamic_axes and {n: case.dynamic_axes[n] for n in case.kwargs}
    )


def plain_export(case, path=None):
    import torch

    options = {"kwargs": case.kwargs, "dynamic_shapes": _axes_of(case), "verbose": False}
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


def _python(*arguments, cwd, **options):
    command = [sys.executable, *arguments]
    return timed(
        partial(subprocess.run, command, cwd=cwd, check=True, capture_output=True, **options)
    )


def cold():
    """One small model, each way in a new process. The first round only fills the caches."""
    ways = ["by_hand.py"], ["-m", "harness.cli", "verify", "case.py"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "by_hand.py").write_text(_MODEL + _BY_HAND)
        Path(folder, "case.py").write_text(_MODEL + _AS_A_CASE)
        _, *rounds = ([_python(*way, cwd=folder) for way in ways] for _ in range(2 * _ROUNDS))
    by_hand, command = map(median, zip(*rounds, strict=True))
    print(f"cold: the baseline takes {by_hand:.1f} s, and the command x {command / by_hand:.2f}")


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
        for name, way in ways.items():
            gc.collect()  # or one way would pay for the garbage of another
            seconds[name] += timed(partial(way, small_case(number)))
    for name, total in seconds.items():
        print(
            f"{name}: {total:.1f} s, {seconds['baseline'] / total:.2f} times the baseline's speed"
        )


def _pretrained(name, way, home=None):
    """With a `home` of its own, the run is a first one."""
    from harness import hf_case
    from models_zoo.hub import CASES

    with tempfile.TemporaryDirectory() as own:
        os.environ["ONNX_PARITY_HOME"] = home or own
        case, reports = next((c for c in CASES if c.name == name), None) or hf_case(name), []
        case.model = case.model if hasattr(case.model, "forward") else case.model()
        way(small_case(1))
        seconds = timed(lambda: reports.append(way(case)))
    return seconds, sum(r.examples or 0 for report in reports if report for r in report.results)


def pretrained(names=("minilm", "distilgpt2", "resnet50")):
    """Medians, over warm processes that take turns."""
    for name in names:
        run = partial(in_a_process, _pretrained, name)
        with tempfile.TemporaryDirectory() as home:
            low, ((_, inputs), high) = run(baseline)[1], run(ours, home)
            ways = (baseline,), (ours,), (ours, home)
            runs = [run(*way, watched=False)[0][0] for way in ways * _ROUNDS]
        by_hand, first, second = (median(runs[i::3]) for i in range(3))
        print(f"{name}: the baseline takes {by_hand:.1f} s and {low.with_files:,.0f} MiB")
        print(f"  first run x {first / by_hand:.2f}, second x {second / by_hand:.2f}", end="")
        print(f", with {inputs} generated inputs; memory x {high.with_files / low.with_files:.2f}")


def _bare_work(case):
    """What a second run cannot do without: the capture that keys the export, a load, 30 inputs."""
    import onnxruntime
    import torch

    with tempfile.TemporaryDirectory() as folder:
        plain_export(case, path := f"{folder}/model.onnx")
        loading = timed(lambda: onnxruntime.InferenceSession(path))
        session = onnxruntime.InferenceSession(path)
    names = [port.name for port in session.get_inputs()]
    given = case.kwargs or dict(zip(names, case.args, strict=True))
    feeds, free = {name: given[name].numpy() for name in names}, torch.export.Dim.DYNAMIC
    axes = (case.dynamic_shapes if case.args else case.dynamic_shapes.values()) or ()
    shapes = [dict.fromkeys(some, free) for some in axes]
    capture = partial(
        torch.export.export, case.model, case.args, case.kwargs, dynamic_shapes=shapes
    )
    with torch.no_grad():
        eager = timed(lambda: [case.model(*case.args, **case.kwargs) and 0 for _ in range(30)])
    runs = timed(lambda: [session.run(None, feeds) and 0 for _ in range(30)])
    return {"capture": timed(capture), "load": loading, "PyTorch": eager, "onnxruntime": runs}


def floor():
    """With no check at all, and each input only as large as the example."""
    from models_zoo.hub import CASES

    baseline(small_case(1))
    for case in CASES:
        case.model = case.model()
        by_hand, parts = timed(partial(baseline, case)), _bare_work(case)
        shares = ", ".join(f"{name} {seconds / by_hand:.2f}" for name, seconds in parts.items())
        print(f"{case.name}: x {sum(parts.values()) / by_hand:.2f} ({shares})")


def unseen():
    """Two models that nothing was tuned on."""
    pretrained(
        ["cross-encoder/ms-marco-MiniLM-L6-v2", "distilbert/distilbert-base-cased-distilled-squad"]
    )


@contextmanager
def _the_release():
    with tempfile.TemporaryDirectory() as old:
        source = subprocess.check_output(["git", "archive", _RELEASED], cwd=ROOT)
        subprocess.run(["tar", "x"], input=source, cwd=old, check=True)
        yield Path(old)


def _then_and_now(what, run):
    with _the_release() as old, tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"ONNX_PARITY_HOME": empty}
        then, now = (run(home, environment | {"PYTHONPATH": str(home)}) for home in (old, ROOT))
    print(f"{what}: {now:.0f} s against {then:.0f} s, {then / now:.2f} times faster")


def released():
    """The command, against that of the last release."""
    from huggingface_hub import snapshot_download

    names = "openai/whisper-tiny", "HuggingFaceTB/SmolLM2-135M-Instruct", "facebook/detr-resnet-50"
    for name in names:
        snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.safetensors"])
        command = "-m", "harness.cli", "verify", f"hf:{name}"
        with tempfile.TemporaryDirectory() as cwd:
            _then_and_now(name, lambda _, env, c=command, cwd=cwd: _python(*c, cwd=cwd, env=env))


def suite():
    command = "-m", "pytest", "suites/", "-n", "auto"
    _then_and_now("the main job", lambda home, env: _python(*command, cwd=home, env=env))


def inputs():
    import torch

    from harness import Case

    class Joined(torch.nn.Linear):
        def forward(self, xs):
            return super().forward(torch.cat(xs, 1))

    def seconds(count):
        given, shapes = [torch.randn(2, 4) for _ in range(count)], [{0: "batch"}] * count
        return timed(partial(ours, Case(Joined(4 * count, 3), (given,), dynamic_shapes=(shapes,))))

    _, few, many = map(seconds, (5, 5, 50))
    print(f"50 inputs take {many / few:.1f} times as long as 5")


def budget():
    for name in (
        "openai/whisper-tiny",
        "google/vit-base-patch16-224",
        "facebook/wav2vec2-base-960h",
    ):
        with tempfile.TemporaryDirectory() as cwd:
            command = "-m", "harness.cli", "verify", f"hf:{name}", "--budget", "30", "--no-cache"
            began = time.perf_counter()
            done = subprocess.run(
                [sys.executable, *command], cwd=cwd, capture_output=True, check=False
            )
            seconds = time.perf_counter() - began
            print(f"{name}, with --budget 30: {seconds:.1f} s, exit code {done.returncode}")


def commands():
    """Each in a new process, with no export to reuse. The functions do the same work."""
    script = _MODEL + "torch.onnx.export(model, (x,), 'script.onnx', dynamic_shapes=shapes)"
    test = "def test_it(parity, parity_case): parity(parity_case)"
    print("| Command | Small model | e5-small-v2 |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as cwd:
        for name, text in (
            ("case.py", _MODEL + _AS_A_CASE),
            ("script.py", script),
            ("test_it.py", test),
        ):
            Path(cwd, name).write_text(text)
        Path(cwd, "script1.py").write_text(_LARGE_SCRIPT)
        rows = {
            "export": "harness.cli export {target} {n}.onnx",
            "verify": "harness.cli verify {target}",
            "verify --onnx": "harness.cli verify {target} --onnx {n}.onnx",
            "repair": "harness.cli repair {target} {n}.onnx repaired{n}.onnx",
            "fix": "harness.cli fix {target} fixed{n}.onnx",
            "kit": "harness.cli kit {target} kit{n} --onnx {n}.onnx",
            "run": "harness.cli run {script}",
            "pytest": "pytest -p harness.plugin test_it.py --parity-cases={target}",
        }
        for name, line in rows.items():
            ways = ("case.py", "script.py"), ("hf:intfloat/e5-small-v2", "script1.py")
            lines = (line.format(target=t, script=s, n=n) for n, (t, s) in enumerate(ways))
            print(f"| `{name}` | {' | '.join(_cost_of(one, cwd) for one in lines)} |", flush=True)


def _cost_of(line, cwd):
    def is_done(seconds):
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds * 5)
        return process.returncode is not None

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    began, environment = time.perf_counter(), os.environ | {"ONNX_PARITY_CACHE_GIB": "0"}
    process = subprocess.Popen(
        [sys.executable, "-m", *line.split()], cwd=cwd, env=environment, **quiet
    )
    peak = peak_of(process.pid, is_done)
    cost = f"{time.perf_counter() - began:.1f} s, {peak.with_files:,.0f} MiB"
    return cost + " (failed)" * bool(process.returncode)


def _save_llama(folder):
    from transformers import LlamaConfig, LlamaForCausalLM

    LlamaForCausalLM(LlamaConfig(**_LLAMA_1B, use_cache=False)).save_pretrained(folder)


def _verify_llama(folder):
    import torch
    from transformers import LlamaForCausalLM

    from harness import Case

    model = LlamaForCausalLM.from_pretrained(folder, attn_implementation="eager")
    tokens = torch.randint(_LLAMA_1B["vocab_size"], (1, 8))
    return timed(partial(ours, Case(model, kwargs={"input_ids": tokens})))


def billion():
    """A Llama of 1.1B parameters, whose random weights are loaded from a checkpoint."""
    with tempfile.TemporaryDirectory() as folder:
        in_a_process(_save_llama, folder, watched=False)
        size = sum(file.stat().st_size for file in Path(folder).glob("*.safetensors")) / 2**20
        seconds, peak = in_a_process(_verify_llama, folder)
    print(f"{size:,.0f} MiB of weights: verified in {seconds:.0f} s")
    print(f"  memory x {peak.own / size:.2f}, or x {peak.with_files / size:.2f} with mapped files")


if __name__ == "__main__":
    _PARTS = cold, small, pretrained, floor, unseen, inputs, budget, commands, suite, released
    run_chosen(__doc__, *_PARTS, billion)
