"""`latency=True` against plain timing loops, as ratios of medians within one run."""

import runpy
import statistics
import tempfile
import timeit
from pathlib import Path

import onnxruntime
import torch

from harness import export, verify
from harness.core.runtimes import OTHER_RUNTIMES
from harness.core.threads import usable_cores
from models_zoo import CASES, hub

RUNTIMES = "openvino:precision=f32", "opencv"


def plainly(work):
    count = max(5, round(1 / min(timeit.repeat(work, number=1, repeat=5))))
    return statistics.median(timeit.repeat(work, number=1, repeat=count))


def ratios(case, path):
    model = case.model = case.model()
    file = export(case, path)
    given = (*case.args, *case.kwargs.values())
    feeds = {port.name: x.numpy() for port, x in zip(file.schema.inputs, given, strict=True)}
    options = {"providers": ["cpu"], "runtime": RUNTIMES, "checks": ["outputs"], "examples": 0}
    for result in verify(case, onnx=file, latency=True, **options).results:
        if result.latency is None:
            continue
        if other := OTHER_RUNTIMES.get(result.runtime):
            load, names = (
                runpy.run_path(other.adapter)["load"],
                [p.name for p in file.schema.outputs],
            )
            run = load(str(path), names, "cpu", other.exact, usable_cores()).run
            yield other.title, result.latency.median / plainly(lambda run=run: run(feeds))
            continue
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = usable_cores()
        run = onnxruntime.InferenceSession(path, settings).run
        yield "onnxruntime", result.latency.median / plainly(lambda run=run: run(None, feeds))
        with torch.no_grad():
            yield (
                "PyTorch",
                result.latency.eager_median / plainly(lambda: model(*case.args, **case.kwargs)),
            )


def main():
    for case in (*CASES, *hub.CASES):
        if case.name in ("bert_encoder", "minilm", "resnet50"):
            with tempfile.TemporaryDirectory() as folder:
                found = (
                    f"{name} x {ratio:.2f}" for name, ratio in ratios(case, Path(folder, "m.onnx"))
                )
                print(f"{case.name}: {', '.join(found)}", flush=True)


if __name__ == "__main__":
    main()
