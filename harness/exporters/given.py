"""A file that was made elsewhere, as the file under test."""

import copy
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from harness.artifact.bind import bind
from harness.artifact.file import Record, data_files
from harness.artifact.mapping import parse_mapping
from harness.artifact.storage.reading import load_graph
from harness.core.errors import FaultError
from harness.core.progress import step
from harness.core.schema import Schema
from harness.exporters.producers import Exported, Producer, adopt
from harness.model.behaviour import Behaviour, observe
from harness.model.case import Case
from harness.model.loading import Model, load


class Given(Producer):
    """`names` maps the file's ports to the model's. One that lacks its weights is not run."""

    def __init__(self, path: Path, names: Mapping[str, str], is_run: bool) -> None:
        self.name, self.settings, self.given = "file", None, path
        self._path, self._names, self._is_run = path, names, is_run

    def fit(self, case: Case) -> Case:
        """A case that says nothing of dynamic axes gets those that the file declares."""
        if not self._is_run or case.dynamic_shapes is not None or case.dynamic_axes is not None:
            return case
        graph = load_graph(self._path)
        shapes = (value.shape or () for value in graph.graph.inputs)
        if all(isinstance(size, int) for shape in shapes for size in shape):
            return case
        model = load(case)
        if model.program is not None:
            return case  # it refuses any size that it was not captured for
        fitted, behaviour = copy.copy(case), observe(model)
        fitted.model = model.module  # a factory need not run again
        hints = parse_mapping(self._names, graph, model, behaviour)
        with suppress(FaultError):  # the export check reports it
            schema = bind(graph, model, behaviour, Record.read_from(graph), False, hints)
            fitted.dynamic_axes = declared_axes(schema, model.call.tensors())
        return fitted

    def produce(self, model: Model, behaviour: Behaviour, mode: str, path: Path) -> Exported:
        step("reading the file")
        file = _without_links(self._path, path.parent)
        hints = parse_mapping(self._names, load_graph(file), model, behaviour)
        return adopt(model, behaviour, file, hints=hints)


def declared_axes(schema: Schema, tensors: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    axes: dict[str, dict[int, str]] = {}
    sizes: dict[str, int] = {}
    for port in schema.inputs:
        tensor = tensors.get(port.source) if port.role == "user" else None
        for index, size in enumerate(() if tensor is None else tensor.shape):
            dim = port.shape[index] if port.shape and index < len(port.shape) else size
            if not isinstance(dim, int):
                name = dim if dim and sizes.setdefault(dim, size) == size else None
                axes.setdefault(port.source, {})[index] = name or f"{port.name}[{index}]"
    return axes


def _without_links(path: Path, folder: Path) -> Path:
    """onnx refuses external data behind a symlink, as the Hugging Face cache keeps it."""
    if not (data := path.is_symlink() and data_files(load_graph(path, as_linked=True))):
        return path
    step("copying the file out of its cache")
    for file in (path.absolute(), *data):
        target = folder / file.relative_to(path.absolute().parent)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    return folder / path.name
