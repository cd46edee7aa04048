"""A file is a model and some steps. Each step changes a copy of the model, or else its graph."""

import copy
import inspect
import io
import tempfile
from pathlib import Path
from types import SimpleNamespace

import onnx
import onnxruntime
import torch
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch.jit._script import script  # torch 2.16 has no public name for it

from harness import Case

PART, WEIGHT = "a small part beside a large one", "weights that no input reached"
INSIDES, BRANCH = "an output that hides its insides", "a frozen branch or a lost threshold"
QUANTIZED, PORTS = "a local fault in a quantized file", "ports bound by luck"
NOTHING, BOUND = "nothing compared", "a bound never tried"


class File:
    """`kind` is None for a right file. `axes` are every input's dynamic ones."""

    def __init__(self, kind, name, model, args, *steps, axes=(0,), graph=None, **options):
        self.kind, self.name, self.model = kind, name, model.eval()
        self.args = args if isinstance(args, tuple) else (args,)
        self.steps, self.axes, self.graph, self.options = steps, axes, graph, options
        self.tolerance = max((TOLERANCES[s] for s in steps if s in TOLERANCES), default=None)

    def case(self):
        return Case(self.model, self.args, name=self.name, **self.options)

    def build(self):
        value = self.graph() if self.graph else copy.deepcopy(self.model)
        for step in (*self.steps, lambda graph, args: None):
            if isinstance(value, torch.nn.Module) and not hasattr(step, "on_model"):
                value = export(value, self.args, self.axes)
            value = step(value, self.args) or value
        return value


def pair(kind, name, model, args, fault, *steps, late=False, **options):
    """The wrong file and its right twin. The fault is planted first, or last if `late`."""
    planted = (*steps, fault) if late else (fault, *steps)
    yield File(kind, name, model, args, *planted, **options)
    yield File(None, f"{name}_twin", model, args, *steps, **options)


def export(model, args, axes):
    if isinstance(model, torch.jit.ScriptModule):
        inputs = [argument.name for argument in model.forward.schema.arguments[1:]]
    else:
        inputs = list(inspect.signature(model.forward).parameters)[: len(args)]
    outputs = list(result) if isinstance(result := model(*args), dict) else ["output"]
    dynamic = {name: {axis: f"axis_{axis}" for axis in axes} for name in inputs}
    options = {"input_names": inputs, "output_names": outputs, "dynamic_axes": dynamic}
    torch.onnx.export(model, args, file := io.BytesIO(), opset_version=17, dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


def on_model(change):
    def step(model, args):
        with torch.no_grad():
            return change(model)

    step.on_model = True
    return step


scripted = on_model(script)


def put(name, value, module=""):
    return on_model(lambda model: setattr(model.get_submodule(module), name, value))


def after(change, module=""):
    """Change what a module returns."""

    def hook(model):
        model.get_submodule(module).register_forward_hook(lambda _, args, y: change(y))

    return on_model(hook)


def part(axis, index, change):
    """A change to one slice of a tensor of any size."""

    def changed(y):
        size = y.size(axis)
        mask = torch.arange(size) == (index if index >= 0 else size + index)
        return torch.where(mask.reshape(-1, *[1] * (y.dim() - axis - 1)), change(y), y)

    return changed


def weight(name, change, index=...):
    def write(model):
        values = model.state_dict()[name]
        values[index] = change(values[index])

    return on_model(write)


def stale(amount):
    """As a checkpoint from some steps earlier would differ."""
    return lambda w: w + amount * w.std() * torch.randn_like(w)


def stored(suffix, change, index=...):
    """As `weight`, in the graph: the first stored tensor whose name ends so."""

    def step(graph, args):
        tensor = next(t for t in graph.graph.initializer if t.name.endswith(suffix))
        values = torch.tensor(onnx.numpy_helper.to_array(tensor))
        values[index] = change(values[index])
        tensor.CopyFrom(onnx.numpy_helper.from_array(values.numpy(), tensor.name))

    return step


def renamed(**names):
    def step(graph, args):
        graph = graph.graph
        for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
            value.name = names.get(value.name, value.name)
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]

    return step


def anonymous(graph, args):
    renamed(**{t.name: f"const_{i}" for i, t in enumerate(graph.graph.initializer)})(graph, args)


def through_disk(tool, graph, *args, **options):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(graph, source := Path(folder) / "in.onnx")
        tool(source, target := Path(folder) / "out.onnx", *args, **options)
        return onnx.load(target)


def optimised(graph, args):
    def optimise(source, target):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(target)
        onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])

    return through_disk(optimise, graph)


def half(graph, args):
    return convert_float_to_float16(graph, keep_io_types=True)


def half_ports(graph, args):
    return convert_float_to_float16(graph)


def int8(graph, args, **options):
    # Seven bits, since the kernels for x86 without VNNI saturate on eight.
    return through_disk(quantization.quantize_dynamic, graph, reduce_range=True, **options)


def per_channel(graph, args):
    return int8(graph, args, per_channel=True)


def static(graph, args):
    """QDQ, calibrated on inputs up to three times as large as the example."""
    name, x = graph.graph.input[0].name, args[0]
    batches = ({name: (scale * torch.randn_like(x)).numpy()} for scale in (1, 2, 3) * 8)
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    return through_disk(quantization.quantize_static, graph, reader)


def int4(graph, args):
    quantizer = MatMulNBitsQuantizer(graph, block_size=32, is_symmetric=False)
    quantizer.process()
    return quantizer.model.model


# The default of `assert_close` would fail every right file of these.
TOLERANCES = {half: 1e-2, half_ports: 1e-2} | dict.fromkeys((int8, per_channel, static, int4), 0.1)
