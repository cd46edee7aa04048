"""Getting a case and a file that was made elsewhere ready for each other."""

import copy
import shutil
from dataclasses import replace
from pathlib import Path

import torch

from harness.artifact import graphs
from harness.artifact.bind import bind
from harness.artifact.file import Record, data_files
from harness.artifact.mapping import parse_mapping
from harness.artifact.storage.reading import load_graph
from harness.checks.options import Options
from harness.core.errors import FaultError
from harness.core.progress import step
from harness.exporters.producers import prepare
from harness.model.case import Case


def without_links(options: Options, folder: Path) -> Options:
    """onnx refuses external data behind a symlink, as the Hugging Face cache keeps it."""
    assert options.onnx is not None
    is_linked = options.onnx.is_symlink()
    if not (data := is_linked and data_files(load_graph(options.onnx, as_linked=True))):
        return options
    step("copying the file out of its cache")
    home = options.onnx.absolute().parent
    for file in (options.onnx.absolute(), *data):
        target = folder / file.relative_to(home)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    return replace(options, onnx=folder / options.onnx.name)


def with_axes_of_the_file(case: Case, options: Options) -> Case:
    """A case that says nothing of dynamic axes gets those that the file declares."""
    assert options.onnx is not None
    graph = load_graph(options.onnx)
    shapes = (value.shape or () for value in graphs.fed_inputs(graph))
    is_dynamic = any(not isinstance(size, int) for shape in shapes for size in shape)
    if not is_dynamic or case.dynamic_shapes is not None or case.dynamic_axes is not None:
        return case
    bare = copy.copy(case)
    model, behaviour = prepare(case, None, "real")
    if model.program is not None:
        return case  # it refuses any size that it was not captured for
    bare.model = model.module  # a factory need not run again
    hints = parse_mapping(options.bind, graph, model, behaviour)
    try:
        schema = bind(graph, model, behaviour, Record.read_from(graph), False, hints)
    except FaultError:
        return bare  # the export check reports it
    tensors: dict[str, torch.Tensor] = model.call.tensors()
    axes: dict[str, dict[int, str]] = {}
    sizes: dict[str, int] = {}
    for port in schema.inputs:
        tensor = tensors.get(port.source) if port.role == "user" else None
        for index, size in enumerate(() if tensor is None else tensor.shape):
            dim = port.shape[index] if port.shape and index < len(port.shape) else size
            if not isinstance(dim, int) or dim < 0:
                own = f"{port.name}[{index}]"
                is_shared = isinstance(dim, str) and dim and sizes.setdefault(dim, size) == size
                axes.setdefault(port.source, {})[index] = str(dim) if is_shared else own
    bare.dynamic_axes = axes
    return bare
