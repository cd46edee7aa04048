"""Shows each fault of known_faults.toml with torch, onnx and onnxruntime alone.

usage: python suites/reproduce_faults.py [NAME ...]
"""

import contextlib
import io
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import onnx
import onnxruntime
import torch
from torch import Tensor, nn


class Net(nn.Module):
    """`Net(function, **tensors)` has those buffers, and `function(self, x)` as its forward."""

    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def forward(self, x):
        return self.function(self, x)


def export(model: nn.Module, x: Tensor, dynamo: bool, **options) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        path = str(Path(folder, "model.onnx"))
        torch.onnx.export(model, (x,), path, dynamo=dynamo, **options)
        return onnx.load(path)


def run(graph: onnx.ModelProto, x: Tensor) -> Tensor:
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])


def running_total() -> nn.Module:
    return Net(lambda self, x: self.total.add_(x) * 2, total=torch.zeros(2))


def dropped_state(dynamo: bool) -> str:
    graph = export(running_total(), torch.ones(2), dynamo).graph
    return f"{len(graph.input)} input and {len(graph.output)} output, where state needs 2 and 2"


def dropped_input_write(dynamo: bool) -> str:
    graph = export(Net(lambda self, x: x.mul_(2).sum()), torch.ones(2), dynamo).graph
    return f"{len(graph.output)} output, where the changed input needs a second"


def advanced_state(dynamo: bool) -> str:
    x = torch.ones(2)
    return (
        f"call 1: PyTorch {running_total()(x)}, ONNX {run(export(running_total(), x, dynamo), x)}"
    )


def growing_buffer(dynamo: bool) -> str:
    def append(self, x):
        self.cache = torch.cat([self.cache, x])
        return self.cache.sum()

    export(Net(append, cache=torch.zeros(0)), torch.ones(2), dynamo)
    return "exports"


def training_batch_norm(dynamo: bool) -> str:
    x = torch.randn(6, 3) + 5
    graph = export(nn.BatchNorm1d(3), x, dynamo, training=torch.onnx.TrainingMode.PRESERVE)
    return f"off by {(run(graph, x) - nn.BatchNorm1d(3)(x)).abs().max():.1e}"


def duplicated_tie(dynamo: bool) -> str:
    sizes = []
    for rows in (512, 513):
        model = nn.Sequential(nn.Embedding(rows, 16), nn.Linear(16, rows, bias=False))
        model[1].weight = model[0].weight
        graph = export(model, torch.zeros(2, 3, dtype=torch.int64), dynamo).graph
        sizes.append([list(tensor.dims) for tensor in graph.initializer])
    return f"one tied weight is stored as {sizes[0]} at 512 rows, and {sizes[1]} at 513"


def float64_constant(dynamo: bool) -> str:
    x = torch.ones(1, dtype=torch.float64)
    return f"1.0 * 0.1 = {run(export(Net(lambda self, x: x * 0.1), x, dynamo), x).item()!r}"


def bfloat16_gemm(dynamo: bool) -> str:
    graph = export(nn.Linear(2, 2).bfloat16(), torch.ones(2, 2).bfloat16(), dynamo)
    onnxruntime.InferenceSession(graph.SerializeToString())
    return "loads"


def fft(dynamo: bool) -> str:
    export(Net(lambda self, x: torch.fft.rfft(x)), torch.ones(4), dynamo)
    return "exports"


def cond(dynamo: bool) -> str:
    def branch(self, x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

    export(Net(branch), torch.ones(4), dynamo)
    return "exports"


def lstm_length(dynamo: bool) -> str:
    shapes = (
        {"dynamic_shapes": ({0: "steps"},)} if dynamo else {"dynamic_axes": {"x": {0: "steps"}}}
    )
    graph = export(nn.LSTM(3, 4).eval(), torch.ones(5, 2, 3), dynamo, input_names=["x"], **shapes)
    return f"7 steps give {list(run(graph, torch.ones(7, 2, 3)).shape)}"


FAULTS = [
    lstm_length,
    dropped_state,
    dropped_input_write,
    advanced_state,
    growing_buffer,
    training_batch_norm,
    duplicated_tie,
    float64_constant,
    bfloat16_gemm,
    fft,
    cond,
]


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    onnxruntime.set_default_logger_severity(4)
    for fault in [fault for fault in FAULTS if fault.__name__ in names or not names]:
        for exporter in ("dynamo", "torchscript"):
            try:
                outcome = fault(exporter == "dynamo")
            except Exception as error:
                cause = error.__cause__ or error
                outcome = f"{type(cause).__name__}: {' '.join(str(cause).split())[:150]}"
            print(f"{fault.__name__} [{exporter}]: {outcome}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
