"""What a verdict costs, each figure as a ratio within one run. Needs the `bench` extra.

The baseline is `torch.onnx.export`, one onnxruntime run and one comparison.
"""

import gc
import os
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median

from timing import ROOT, in_a_process, ours, run_chosen, small_case, timed

_ROUNDS = 3
_RELEASED = "b9a7a2b"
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
_BY_HAND = """
import onnxruntime
torch.onnx.export(model, (x,), "model.onnx", dynamo=True, dynamic_shapes=shapes)
(actual,) = onnxruntime.InferenceSession("model.onnx").run(None, {"input": x.numpy()})
torch.testing.assert_close(torch.from_numpy(actual), model(x))
"""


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


def _pretrained(name, way):
    from models_zoo.hub import CASES

    case, reports = next(case for case in CASES if case.name == name), []
    case.model = case.model()
    way(small_case(1))
    seconds = timed(lambda: reports.append(way(case)))
    return seconds, sum(r.examples or 0 for report in reports if report for r in report.results)


def pretrained():
    """Medians, over warm processes that take turns."""
    for name in ("minilm", "distilgpt2", "resnet50"):
        run = partial(in_a_process, _pretrained, name)
        low, high = run(baseline)[1], run(ours)[1]
        runs = [run(way, watched=False)[0] for way in (baseline, ours) * _ROUNDS]
        by_hand, verify = (median(seconds for seconds, _ in runs[i::2]) for i in (0, 1))
        print(f"{name}: the baseline takes {by_hand:.1f} s and {low.with_files:,.0f} MiB")
        print(f"  verify: time x {verify / by_hand:.2f}, with {runs[1][1]} generated inputs")
        print(f"  memory x {high.with_files / low.with_files:.2f}", end="")
        print(f", or x {high.own / low.own:.2f} without mapped files")


def released():
    """The command, against that of the last release."""
    from transformers import AutoModel

    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as folder:
        source = subprocess.check_output(["git", "archive", _RELEASED, "harness"], cwd=ROOT)
        subprocess.run(["tar", "x"], input=source, cwd=old, check=True)
        for name in ("openai/whisper-tiny", "HuggingFaceTB/SmolLM2-135M-Instruct"):
            AutoModel.from_pretrained(name)  # so that no download is timed
            run = partial(_python, "-m", "harness.cli", "verify", f"hf:{name}", cwd=folder)
            then, now = (run(env=os.environ | {"PYTHONPATH": str(home)}) for home in (old, ROOT))
            print(f"{name}: {now:.0f} s against {then:.0f} s, {then / now:.2f} times faster")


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
    run_chosen(__doc__, cold, small, pretrained, released, billion)
