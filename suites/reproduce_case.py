"""Exports zoo models the plain way and prints what happens, using none of the harness's logic.

usage: python suites/reproduce_case.py EXPORTER CASE ... [--fake] [--then-negated]
       [--provider NAME]

EXPORTER is dynamo, torchscript, dynamo_export, or dynamo_export-program (after torch.export).
NAME is webgpu, for that plugin, or the full name of a provider whose build is first on PYTHONPATH.
"""

import argparse
import contextlib
import functools
import io
import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch.utils import _pytree

import models_zoo


class Root(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)


def tensors(value):
    return [leaf for leaf in _pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def as_dims(shapes):
    """torch 2.6 takes no strings, and torch 2.2 has no Dim.DYNAMIC."""
    hint = getattr(torch.export.Dim, "DYNAMIC", None)

    def convert(name):
        return hint or torch.export.Dim(name, max=2**31)

    return _pytree.tree_map_only(str, convert, shapes)


def export(case, exporter, fake, path):
    """Returns the values of any weights that the exporter made inputs of."""
    with torch.onnx.enable_fake_mode() if fake else contextlib.nullcontext() as context:
        model = case.model()
        args = _pytree.tree_map_only(torch.Tensor, torch.clone, case.args)
    if exporter == "torchscript":
        torch.onnx.export(
            model, args, path, dynamo=False, training=torch.onnx.TrainingMode.PRESERVE
        )
    elif exporter == "dynamo":
        shapes = as_dims(case.dynamic_shapes)
        args = (*args, {}) if isinstance(args[-1], dict) else args
        torch.onnx.export(model, args, path, kwargs=case.kwargs, dynamic_shapes=shapes, dynamo=True)
    else:
        if type(model).__module__.startswith("torch.nn."):
            model = Root(model)
        if exporter == "dynamo_export-program":
            with torch.no_grad():
                model = torch.export.export(
                    model, args, dynamic_shapes=as_dims(case.dynamic_shapes)
                )
        dynamic = bool(case.dynamic_shapes)
        options = torch.onnx.ExportOptions(dynamic_shapes=dynamic, fake_context=context)
        program = torch.onnx.dynamo_export(model, *args, export_options=options, **case.kwargs)
        onnx.save(program.model_proto, path)
        if signature := getattr(program, "model_signature", None):
            return [model.state_dict[spec.target] for spec in signature.input_specs if spec.target]
    return []


@functools.cache
def webgpu_device():
    import onnxruntime_ep_webgpu as plugin

    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    return next(d for d in onnxruntime.get_ep_devices() if d.ep_name == plugin.get_ep_name())


def start(file, provider):
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if provider != "webgpu":
        return onnxruntime.InferenceSession(file, settings, [provider], enable_fallback=0)
    settings.add_provider_for_devices([webgpu_device()], {})
    return onnxruntime.InferenceSession(file, settings, enable_fallback=0)


def steps(case, options, path):
    with contextlib.redirect_stdout(io.StringIO()):
        lifted = export(case, options.exporter, options.fake, path)
    graph = onnx.load(path).graph
    constants = [node for node in graph.node if node.op_type == "Constant"]
    held = {node.output[0]: node.attribute[0].t for node in constants}
    held |= {tensor.name: tensor for tensor in graph.initializer}
    stored = {name: list(tensor.dims) for name, tensor in held.items() if len(tensor.dims) > 1}
    shape = [dim.dim_param or dim.dim_value for dim in graph.input[0].type.tensor_type.shape.dim]
    yield f"{len(graph.input)} in (the first {shape}), {len(graph.output)} out, matrices {stored}"
    try:
        onnx.checker.check_model(path, full_check=True)
    except Exception as error:
        yield f"checker: {error}"
    session = start(path, options.provider)
    if hasattr(session, "get_provider_graph_assignment_info"):
        parts = session.get_provider_graph_assignment_info()
        yield f"nodes on {sorted({part.ep_name for part in parts})}"
    given = [t.detach().numpy().copy() for t in (*lifted, *tensors((case.args, case.kwargs)))]
    feeds = {port.name: array for port, array in zip(session.get_inputs(), given, strict=True)}
    actual, args = session.run(None, feeds), case.args
    if options.then_negated:
        actual = session.run(None, {name: -array for name, array in feeds.items()})
        args = [-tensor for tensor in args]
    model = case.model()
    model = model.module() if isinstance(model, torch.export.ExportedProgram) else model
    expected = tensors(model(*args, **case.kwargs))
    for ours, theirs in zip(expected, actual[-len(expected) :], strict=True):
        ours = (torch.view_as_real(ours) if ours.is_complex() else ours).detach().numpy()
        yield f"off by {np.abs(ours.astype(float) - theirs.astype(float)).max():.1e}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "exporter", choices=["dynamo", "torchscript", "dynamo_export", "dynamo_export-program"]
    )
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--fake", action="store_true")
    parser.add_argument("--then-negated", action="store_true", help="run again, on -inputs")
    parser.add_argument("--provider", default="CPUExecutionProvider")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    onnxruntime.set_default_logger_severity(4)
    zoo = {case.name: case for case in models_zoo.CASES}
    for name in options.cases:
        lines = []
        with tempfile.TemporaryDirectory() as folder:
            try:
                lines.extend(steps(zoo[name], options, str(Path(folder, "model.onnx"))))
            except Exception as error:
                while error.__cause__:
                    error = error.__cause__
                lines.append(f"{type(error).__name__}: {error}")
        print(
            f"{name}:", *(" ".join(line.split())[:2000] for line in lines), sep="\n  ", flush=True
        )


if __name__ == "__main__":
    main()
