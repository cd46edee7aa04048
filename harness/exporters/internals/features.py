"""What `torch.onnx` offers, found by looking and not by version number."""

import gc
import importlib.util
import inspect
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch

from harness.core.findings import Stage
from harness.core.stacks import Frame
from harness.model.compat.fakes import FAKE_TENSOR, is_fake

_STAGE_MARKS: tuple[tuple[Stage, re.Pattern[str]], ...] = (
    (
        "capture",
        re.compile(r"/_capture_strategies\.py|/torch/(export|_dynamo)/.*:export$|/jit/_trace"),
    ),
    ("optimize", re.compile(r"/onnxscript/(optimizer|rewriter)/|/_onnx_program\.py:optimize$")),
    (
        "translate",
        re.compile(r":(_?exported_program_to_\w+|_prepare_exported\w+|_optimize_graph)$"),
    ),
)


def export_parameters() -> dict[str, Any]:
    """The named arguments of `torch.onnx.export`, with their defaults."""
    parameters = inspect.signature(torch.onnx.export).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is not p.VAR_KEYWORD}


def dynamo_export_parameters() -> dict[str, Any]:
    return {
        p.name: p.default for p in inspect.signature(old_api().ExportOptions).parameters.values()
    }


def has_dynamo() -> bool:
    return "dynamic_shapes" in export_parameters()


def has_dynamo_export() -> bool:
    return hasattr(torch.onnx, "dynamo_export")


def old_api() -> Any:
    """`torch.onnx` as it is where it has `dynamo_export`, which the type checker cannot see."""
    return torch.onnx


@contextmanager
def dynamo_export_at_work() -> Iterator[None]:
    """Two habits of dynamo_export: it loses a parameter and fails if the garbage collector
    runs at the wrong moment, and on any failure it leaves a log in the working directory."""
    home = sys.modules.get("torch.onnx._internal._exporter_legacy") or old_api()._internal.exporter
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with tempfile.TemporaryDirectory() as folder:
            log = str(Path(folder, "failure.sarif"))
            with mock.patch.object(home, "_DEFAULT_FAILED_EXPORT_SARIF_LOG_PATH", log, create=True):
                yield
    finally:
        if was_collecting:
            gc.enable()


def dynamo_export_lifts_programs() -> bool:
    """If not, `dynamo_export` hands an ExportedProgram on to the dynamo exporter."""
    return hasattr(torch.onnx.ONNXProgram, "model_signature")


def torchscript_switch() -> dict[str, bool]:
    return {"dynamo": False} if "dynamo" in export_parameters() else {}


def takes_axis_names() -> bool:
    """Without this module, the dynamo exporter answers a string by falling back to a trace."""
    module = "torch.onnx._internal.exporter._dynamic_shapes"
    return has_dynamo() and importlib.util.find_spec(module) is not None


def graph_of(program: Any) -> ir.Model:
    """An ONNXProgram as an onnx-ir model. Older exporters have an IR of their own, or none."""
    model = getattr(program, "model", None)
    if model is None:
        return ir.from_proto(program.model_proto)
    fakes = {
        name: value.const_value.raw
        for name, value in model.graph.initializers.items()
        if is_fake(getattr(value.const_value, "raw", None))
    }
    if not isinstance(model, ir.Model):
        model.graph.inputs.extend(model.graph.initializers.pop(name) for name in fakes)
        model = ir.from_proto(program.model_proto)
        for value in [value for value in model.graph.inputs if value.name in fakes]:
            model.graph.inputs.remove(value)
            model.graph.initializers[value.name] = value
    for name, tensor in fakes.items():
        model.graph.initializers[name].meta[FAKE_TENSOR] = tensor
    return model


def optimize_like_the_exporter(model: ir.Model) -> None:
    """In place."""
    from onnxscript import ir as its_ir

    if its_ir.Model is ir.Model:
        torch.onnx.ONNXProgram(model, None).optimize()
        return
    program = torch.onnx.ONNXProgram(its_ir.serde.deserialize_model(ir.to_proto(model)), None)
    program.optimize()
    optimized = graph_of(program)
    model.graph = optimized.graph
    model.functions.clear()
    model.functions.update(optimized.functions)


def forget_earlier_exports() -> None:
    """Make this export behave like the first of its process.

    The exporter swaps in loop decompositions for recurrent layers, but each operator caches the
    decomposition that it last used, so a dynamic LSTM would export once and never again.
    """
    for operator in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
        getattr(operator, "_dispatch_cache", {}).clear()


def scan(step: Any, first: list[torch.Tensor], indices: torch.Tensor) -> Any:
    """The loop that the dynamo exporter writes as a Scan."""
    return importlib.import_module("torch._higher_order_ops.scan").scan(step, first, indices)


def failed_stage(error: BaseException) -> Any:
    """The stage that the dynamo exporter's own exception type names."""
    return {"TorchExportError": "capture", "ConversionError": "translate"}.get(type(error).__name__)


def stage_under_way(stack: Sequence[Frame]) -> Stage:
    """From the stack of an export that died. The outermost frame of a stage decides, since each
    calls on the others' code."""
    places = (f"{Path(file).as_posix()}:{function}" for file, _, function in reversed(stack))
    found = (stage for place in places for stage, mark in _STAGE_MARKS if mark.search(place))
    return next(found, "export")
