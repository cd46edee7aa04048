"""Models, and ways to plant faults in their exports."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from packaging.version import Version
from torch import nn

import models_zoo
from harness import Case, export, verify
from harness.report.results import installed_version

ZOO = {case.name: case for case in models_zoo.CASES}
EXPORTERS = ["dynamo", "torchscript"]
_LAST = {"torch": (2, 16), "onnx": (1, 24), "onnxscript": (0, 7), "onnxruntime": (1, 32)}


def module(forward, buffers=(), **attributes):
    """A module from a function `forward(self, ...)`."""
    model = type("Net", (nn.Module,), {"forward": forward})()
    for name, tensor in dict(buffers).items():
        model.register_buffer(name, tensor)
    for name, value in attributes.items():
        setattr(model, name, value)
    return model.eval()


def running_total():
    return module(lambda self, x: self.total.add_(x) * 2, buffers={"total": torch.zeros(4)})


def check(case, **options):
    """Verify on the given inputs and the CPU alone."""
    return verify(case, **{"providers": ["cpu"], "examples": 0} | options)


def impostor(case, forward, folder: Path, **options) -> Path:
    """A file that computes `forward` where it should compute the case's model."""
    model = forward if isinstance(forward, nn.Module) else module(forward)
    other = Case(model, case.args, case.kwargs, dynamic_shapes=case.dynamic_shapes)
    return export(other, folder / "impostor.onnx", **{"exporter": "torchscript"} | options).path


def errors(report):
    return [(f.code, f.subject) for f in report.findings if f.severity == "error"]


def codes(report):
    return {code for code, _ in errors(report)}


def result(report, name):
    (found,) = (r for r in report.results if r.check == name)
    return found


def planted(case, folder: Path, plant, **options) -> Path:
    """An export of the case after `plant(graph)` has changed it."""
    path = export(case, folder / "planted.onnx", **options).path
    model = onnx.load(path)
    plant(model.graph)
    onnx.save(model, path)
    return path


def initializer(graph, name):
    return next(tensor for tensor in graph.initializer if tensor.name == name)


def read(graph, name):
    return numpy_helper.to_array(initializer(graph, name))


def write(graph, name, array):
    initializer(graph, name).CopyFrom(numpy_helper.from_array(np.asarray(array), name))


def rename(graph, names):
    for value in (*graph.initializer, *graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]


def written(folder: Path, text: str) -> Path:
    """A file from ONNX's text format."""
    path = folder / "written.onnx"
    header = '<ir_version: 9, opset_import: ["" : 18]>\n'
    onnx.save(onnx.parser.parse_model(header + text), path)
    return path


def converted(path: Path, precision: str) -> Path:
    """By onnxruntime's own tools: to "half", to "int8", or only "optimised"."""
    target = path.with_name(f"{precision}.onnx")
    if precision == "half":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=True), target)
    elif precision == "int8":
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(path, target, reduce_range=True)  # eight bits saturate without VNNI
    else:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(target)
        onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return target


def upstream(fault):
    """What the harness found of an upstream fault. On the versions that are known to have it, a
    miss is the harness's own; only a newer release may have fixed it."""
    newer = (Version(installed_version(name)).release[:2] > last for name, last in _LAST.items())
    if not fault and any(newer):
        pytest.skip("a newer release may have fixed this fault")
    assert fault, "these versions have this fault, and it was not found"
    return fault


def new_errors(report):
    return [finding for finding in report.findings if finding.severity == "error"]


def on_cpu(report, check):
    return next(r for r in report.results if (r.check, r.provider) == (check, "cpu"))
