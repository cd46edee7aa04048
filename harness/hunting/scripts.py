"""The scripts that show a fault without the harness. Each fails in its last line."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import torch

from harness.core.arrays import Array, is_float
from harness.core.providers import CPU
from harness.exporters.function import further_parameters
from harness.hunting.causes import symptom_of
from harness.hunting.judging import Fault
from harness.hunting.store.entry import TENSORS
from harness.model.tensors import view_as_array
from harness.runtime.registry import runtime_of
from harness.verdict.hunts import Wrong

_LONGEST_GRAPH = 12_000  # characters, with its inputs and results
_USUAL_RTOL = {1: 0.1, 2: 1e-2, 4: 1e-5, 8: 1e-10}  # by the bytes of a float
_STANDARD = "copy", "math", "os", "pkgutil", "runpy", "tempfile"
_INSTALLED = (
    *("numpy as np", "onnx", "onnx_ir", "onnxruntime", "safetensors.torch", "torch"),
    "torch.nn.functional as F",
)
_NEW_PATH = 'path = os.path.join(tempfile.mkdtemp(), "model.onnx")'
_SCRIPT_DOC = '"""Fails in its last line while the fault is there."""\n'


def pytorch_script(fault: Fault, typed: Mapping[str, Any]) -> tuple[str, dict[str, torch.Tensor]]:
    """With the tensors that must lie beside it. `typed` has the user's functions as they were
    named."""
    source, stored = fault.program.source()
    if stored:
        place = f'os.path.join(os.path.dirname(__file__), "{TENSORS}")'
        source = f"stored = safetensors.torch.load_file({place})\n\n\n{source}"
    body = f'{source}\nif __name__ == "__main__":\n'
    body += "".join(f"    {line}\n" for line in _run_from_pytorch(fault, typed))
    return f"{_SCRIPT_DOC}\n{_imports(body)}\n\n{body}", stored


def graph_script(fault: Fault) -> str | None:
    """For a fault of the runtime, if the graph is short and numpy has its dtypes."""
    if not (fault.file and fault.schema):
        return None
    given = fault.program.trigger
    feeds = {port.name: view_as_array(given[port.source]) for port in fault.schema.inputs}
    arrays = [*feeds.values(), *([fault.wrong.expected.value] if fault.wrong else [])]
    if any(array.dtype.kind not in "fiub" or array.size > _LONGEST_GRAPH for array in arrays):
        return None
    lines = [f'text = """\n{_as_text(fault.file)}\n"""', "feeds = {"]
    lines += [f"    {name!r}: {_as_literal(array)}," for name, array in feeds.items()]
    lines += ["}", "model = onnx.parser.parse_model(text)"]
    lines += ["onnx.checker.check_model(model, full_check=True)"]
    if is_other := fault.job.providers[0].other is not None:
        lines += [_NEW_PATH, "onnx.save(model, path)"]
    lines += _session(fault, "path" if is_other else "model.SerializeToString()")
    if symptom_of(fault) != "invalid-file":
        lines.append(f"actual = session.run({'None, ' * (not is_other)}feeds)")
    if wrong := fault.wrong:
        at, tolerance = _tolerance(wrong)
        pair = f"actual[{wrong.position}]{at}, expected{at}"
        is_exact = not (is_float(wrong.expected.value.dtype) or np.any(wrong.allowed))
        # assert_allclose works in float64, where large integers lose their last digits.
        check = f"array_equal({pair}" if is_exact else f"allclose({pair}, {tolerance}"
        lines += [
            f"expected = {_as_literal(wrong.expected.value)}  # from PyTorch",
            f"np.testing.assert_{check}, strict=True)",
        ]
    body = "\n".join(lines) + "\n"
    return f"{_SCRIPT_DOC}\n{_imports(body)}\n{body}" if len(body) <= _LONGEST_GRAPH else None


def _run_from_pytorch(fault: Fault, typed: Mapping[str, Any]) -> Iterator[str]:
    finding, wrong, program = fault.finding, fault.wrong, fault.program
    yield "expected = Model()(*copy.deepcopy(inputs))"
    yield _NEW_PATH
    yield from _export(fault, typed)
    if fault.job.graph_pass and (fault.schema or finding.subject == "pass"):
        yield from _apply_pass(fault, typed["graph_pass"])
    if fault.schema is None:
        return
    if finding.code == "invalid-model" or finding.headline.startswith("onnx.checker"):
        yield "onnx.checker.check_model(path, full_check=True)"
        return
    yield from _session(fault, "path")
    if finding.code == "load-error":
        return
    ports = (*fault.schema.inputs, *fault.schema.outputs)
    lacks_numpy = any(port.dtype == "bfloat16" for port in ports)
    feeds = []
    for port in fault.schema.inputs:
        code = f"inputs[{[*program.example].index(port.source)}]"
        code = f"torch.view_as_real({code})" if program.example[port.source].is_complex() else code
        code = f"onnxruntime.OrtValue.from_dlpack({code})" if lacks_numpy else f"{code}.numpy()"
        feeds.append(f"{port.name!r}: {code}")
    run = "run_with_ort_values" if lacks_numpy else "run"
    names = "" if fault.job.providers[0].other else "None, "
    yield f"actual = session.{run}({names}{{{', '.join(feeds)}}})"
    if wrong:
        if len(program.outputs) > 1:
            yield f"expected = expected[{wrong.number}]"
        if fault.is_complex:
            yield "expected = torch.view_as_real(expected.resolve_conj())"
        convert = "from_dlpack" if lacks_numpy else "from_numpy"
        yield f"actual = torch.{convert}(actual[{wrong.position}])"
        at, tolerance = _tolerance(wrong)
        yield f"torch.testing.assert_close(actual{at}, expected{at}, {tolerance}, equal_nan=True)"


def _export(fault: Fault, typed: Mapping[str, Any]) -> Iterator[str]:
    job, program = fault.job, fault.program
    named = {name: axes for name, axes in program.axes.items() if axes}
    offered: dict[str, Any] = {
        "input_names": [*program.example],
        "dynamic_axes": named,
        "dynamic_shapes": named and {name: axes or None for name, axes in program.axes.items()},
    }
    if callable(job.exporter):
        wanted = further_parameters(job.exporter)
        options = {name: offered.get(name) or None for name in wanted if name in offered}
        yield f"export = {_imported(typed['exporter'])}"
        call = "export(Model().eval(), copy.deepcopy(example), {}, path"
    else:
        is_dynamo = job.exporter == "dynamo"
        wanted = ["dynamic_shapes"] if is_dynamo else ["input_names", "dynamic_axes"]
        options = {"dynamo": is_dynamo} | {name: offered[name] for name in wanted if offered[name]}
        options |= {"opset_version": job.opset} if job.opset else {}
        options |= job.export_options
        call = "torch.onnx.export(Model().eval(), copy.deepcopy(example), path"
    yield call + "".join(f", {name}={value!r}" for name, value in options.items()) + ")"


def _apply_pass(fault: Fault, target: str) -> Iterator[str]:
    yield f"graph_pass = {_imported(target)}"
    if isinstance(fault.job.graph_pass, ir.passes.PassBase):
        yield "onnx_ir.save(graph_pass(onnx_ir.load(path)).model, path)"
    else:
        yield "model = onnx.load(path)"
        yield "onnx.save(graph_pass(model) or model, path)"


def _imported(target: str) -> str:
    place, _, name = target.rpartition(":")
    if place.lower().endswith(".py"):
        return f"runpy.run_path({os.path.relpath(place)!r})[{name!r}]"
    return f"pkgutil.resolve_name({target!r})"


def _session(fault: Fault, model: str) -> Iterator[str]:
    provider, runtime = fault.job.providers[0], runtime_of(fault.job)
    name, options = runtime.name_of(provider), provider.all_options
    if provider.other and fault.schema:
        adapter = f'os.path.join(os.path.dirname(__file__), "{provider.other.adapter.name}")'
        outputs = [port.name for port in fault.schema.outputs]
        yield f'load = runpy.run_path({adapter})["load"]'
        yield f"session = load({model}, {outputs!r}, {provider.device!r}, {options!r}, 0)"
        return
    if not (library := runtime.library_of(provider)):
        providers = [name if provider == CPU else (name, options)]
        yield f"session = onnxruntime.InferenceSession({model}, providers={providers!r})"
        return
    is_package = library.isidentifier()
    path = (
        f"pkgutil.resolve_name({library!r}).get_library_path()"
        if is_package
        else f"os.path.abspath({os.path.relpath(library)!r})"
    )
    yield f"onnxruntime.register_execution_provider_library('plugin', {path})"
    yield f"devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == {name!r}]"
    yield "settings = onnxruntime.SessionOptions()"
    yield f"settings.add_provider_for_devices(devices[:1], {options!r})"
    yield f"session = onnxruntime.InferenceSession({model}, settings)"


def _tolerance(wrong: Wrong) -> tuple[str, str]:
    """The index to compare at, if not all, and bounds that allow at least what the harness does."""
    expected, allowed, at = wrong.expected.value, np.asarray(wrong.allowed), ""
    if wrong.actual.shape != expected.shape or not expected.size:
        return at, "rtol=0.01, atol=0.01"
    size, rtol = np.abs(expected.astype(np.float64)), 0.0
    if is_float(expected.dtype):
        rtol = _USUAL_RTOL[expected.dtype.itemsize]
    with np.errstate(all="ignore"):
        error = np.abs(wrong.actual.astype(np.float64) - expected.astype(np.float64))
        is_wrong = (wrong.actual != expected) & ~(error <= allowed) & np.isfinite(allowed)
        is_wrong &= (expected == expected) | (wrong.actual == wrong.actual)
        spare = np.nan_to_num(allowed - rtol * np.nan_to_num(size, posinf=0), posinf=np.inf)
        atol = float(spare.max())
        if is_wrong.any() and (np.isinf(atol) or (error <= atol + rtol * size)[is_wrong].all()):
            index = tuple(int(n) for n in np.argwhere(is_wrong)[0])
            at, atol = f"[{', '.join(map(str, index)) or '()'}]", float(spare[index])
    return at, f"rtol={rtol:g}, atol={max(atol, 0) * 1.05:.2g}"


def _as_text(file: onnx.ModelProto) -> str:
    model = ir.from_proto(file)
    ir.passes.common.ClearMetadataAndDocStringPass()(model)
    for value in (*model.graph.inputs, *model.graph.outputs, *model.graph.initializers.values()):
        value.metadata_props.clear()
    for node in model.graph:
        node.name = None
    proto = ir.to_proto(model)
    for name in ("producer_name", "producer_version", "metadata_props"):
        proto.ClearField(name)
    proto.graph.ClearField("value_info")
    return onnx.printer.to_text(proto)


def _as_literal(array: Array) -> str:
    items = ", ".join(str(item) for item in array.ravel()).replace("nan", "np.nan")
    return f"np.array([{items.replace('inf', 'np.inf')}], '{array.dtype}').reshape({array.shape})"


def _imports(body: str) -> str:
    def is_used(module: str) -> bool:
        name = module.rpartition(" ")[2]
        return any(f"{before}{name}." in body for before in " \n([*=-")

    blocks = (
        "".join(f"import {m}\n" for m in group if is_used(m)) for group in (_STANDARD, _INSTALLED)
    )
    return "\n".join(filter(None, blocks))
