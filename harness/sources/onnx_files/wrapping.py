"""An ONNX file as the model of a case, so that the one pipeline can judge another file by it."""

import copy
import tempfile
import weakref
from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from harness.artifact import graphs
from harness.artifact.noise.pinning import Pin, pin
from harness.artifact.noise.sources import FAMILIES, has_noise, sources_of
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.tensors import read, stored_tensors
from harness.artifact.storage.writing import save_graph
from harness.core.arrays import Array
from harness.core.errors import FaultError, UsageError
from harness.core.job import Job
from harness.core.providers import CPU, DEFAULT_PROVIDERS, LOWER_LEVELS
from harness.core.schema import NOISE_PORT, Key, Schema
from harness.exporters.given import declared_axes
from harness.model.case import MADE_UP, Case, is_onnx_file
from harness.model.inputs.media import holds_arrays, read_arrays
from harness.model.noise.pinning import Draw
from harness.model.noise.streams import SHARED
from harness.model.onnx_module import Inside, OnnxModule
from harness.model.tensors import as_tensor
from harness.precision.real_half import has_half, roughen, to_double
from harness.runtime.registry import runtime_of
from harness.runtime.session import UNOPTIMISED, Outputs, Runs
from harness.sources.onnx_files import examples

_WIDTH = 256  # a guess at the values that a graph computes for each token


def against_itself(case: Case, job: Job) -> Job:
    """The reference runs with no optimisation, so each other level is worth a check."""
    if (
        is_onnx_file(case.model)
        and job.onnx == case.fitted_to
        and job.providers == DEFAULT_PROVIDERS
    ):
        return replace(job, providers=(*job.providers, *LOWER_LEVELS))
    return job


def wrapped(case: Case, job: Job) -> Case:
    """Any other case is left as it is."""
    if not is_onnx_file(case.model):
        return case
    if job.onnx is None or not job.weights:
        raise UsageError(f"{case.name} is an ONNX file, so there is nothing to export.")
    graph = load_graph(path := Path(case.model))
    schema = Schema(
        tuple(graphs.port(v, Key("user", str(v.name))) for v in graphs.fed_inputs(graph)),
        tuple(
            graphs.port(v, Key("user", f"output.{n}")) for n, v in enumerate(graph.graph.outputs)
        ),
        has_noise=has_noise(graph),
    )
    for port in (
        p for p in schema.inputs if p.is_sequence or p.dtype in (None, "object", "bfloat16")
    ):
        raise UsageError(f"{path}: the input {port.name} is no tensor that can be generated.")
    run, ready = _Runs(path, schema, job), copy.copy(case)
    given = dict(zip((port.name for port in schema.inputs), case.args, strict=False)) | case.kwargs
    if len(case.args) > len(schema.inputs):
        raise UsageError(f"{path} takes {len(schema.inputs)} inputs, and got {len(case.args)}.")
    ready.args, ready.input_names = (), None
    has_lists = any(port.is_sequence for port in schema.outputs)
    ready.output_names = None if has_lists else tuple(port.name for port in schema.outputs)
    ready.kwargs = examples.fitted(given, schema) if given else examples.made_up(graph, schema, run)
    ready.example_label = case.example_label if given else MADE_UP
    ready.samples = tuple(_sample(n, sample, schema) for n, sample in enumerate(case.samples, 1))
    if case.dynamic_shapes is None and case.dynamic_axes is None:
        ready.dynamic_axes = declared_axes(schema, ready.kwargs)
    tables = ((str(v.name), t) for v, t in stored_tensors(graph) if t.dtype == ir.DataType.FLOAT)
    weights = {name: as_tensor(read(tensor)) for name, tensor in tables if len(tensor.shape) > 1}
    work = _work(graph, ready.kwargs) | {"may_draw": schema.has_noise}
    ready.model = OnnxModule(
        Inside(path, schema, run, work, tuple(_draws(graph).values())), weights
    )
    return ready


def _draws(graph: ir.Model) -> dict[ir.Node, Draw]:
    sources, streams = sources_of(graph), count(1)
    return {
        n: Draw(next(streams) if n.graph is graph.graph else SHARED, n.op_type, FAMILIES[n.op_type])
        for n in sources
    }


def _sample(number: int, sample: Any, schema: Schema) -> Any:
    if isinstance(sample, str | Path):
        if not holds_arrays(Path(sample)):
            return sample
        sample = read_arrays(Path(sample))
    if not isinstance(sample, Mapping):
        arrays = sample if isinstance(sample, tuple | list) else [sample]
        sample = {f"arr_{place}": array for place, array in enumerate(arrays)}
    try:
        return examples.fitted(sample, schema)
    except UsageError as error:
        raise UsageError(f"Sample {number}, after the example: {error}") from None


def _work(graph: ir.Model, inputs: Mapping[str, Any]) -> dict[str, Any]:
    stored, rows = [tensor for _, tensor in stored_tensors(graph)], examples.table_rows(graph)
    lone = (read(t).item() for t in stored if t.size == 1 and t.dtype.is_floating_point())
    scalars = {float(number) for number in lone if np.isfinite(number)}
    sizes = (tensor.numel() * (_WIDTH if name in rows else 1) for name, tensor in inputs.items())
    return {
        "operators": len(graph.graph),
        "elements_read": sum(tensor.size for tensor in stored),
        "elements_written": len(graph.graph) * max(sizes, default=1),
        "scalars": scalars,
        "factors": scalars,
        "table_rows": rows,
        "uses_half": has_half(graph),
    }


class _Runs:
    """On the CPU provider with no optimisation, with a worker for each manner of running."""

    def __init__(self, path: Path, schema: Schema, job: Job) -> None:
        self._path, self._schema, self._timeout = path, schema, job.timeout
        self._runtime = runtime_of(job)
        self._sessions: dict[str, Runs | FaultError] = {}

    def __call__(self, inputs: Mapping[str, Array], manner: str) -> Outputs:
        if manner not in self._sessions:
            try:
                is_plain = manner == "plain" and not self._schema.has_noise
                path = self._path if is_plain else self._variant(manner)
                session = self._runtime.kept_open(path, CPU, self._timeout, UNOPTIMISED)
                self._sessions[manner] = session
            except FaultError as fault:
                self._sessions[manner] = fault
        if isinstance(found := self._sessions[manner], FaultError):
            raise UsageError(f"{self._path} cannot be the reference: {found}")
        feeds = {p.name: inputs[p.name].astype(p.dtype) for p in self._schema.inputs}
        if self._schema.has_noise:
            feeds[NOISE_PORT.name] = inputs.get(NOISE_PORT.name, np.array(0))
        return found.run(feeds)

    def _variant(self, manner: str) -> Path:
        folder = tempfile.TemporaryDirectory(prefix="onnx-parity-")
        weakref.finalize(self, folder.cleanup)
        graph, path = load_graph(self._path), Path(folder.name, "model.onnx")
        if self._schema.has_noise:
            pin(graph, {node: Pin(draw.stream) for node, draw in _draws(graph).items()})
        if manner == "wide":
            to_double(graph)
        elif manner != "plain":
            roughen(graph)
        save_graph(graph, path)
        return path
