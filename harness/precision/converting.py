"""One float32 file in lower precision, with any set of its nodes kept as they are."""

import json
import subprocess
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from harness.artifact.file import Record
from harness.artifact.graphs import type_as_stored
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.tensors import stored_tensors
from harness.artifact.storage.writing import save_graph
from harness.artifact.weights.layers import has_weights
from harness.core.arrays import Array
from harness.core.errors import FaultError, UsageError, one_line
from harness.core.findings import Finding
from harness.core.job import Job
from harness.precision import converter
from harness.precision.real_half import skip_round_trips
from harness.runtime.process import shared_worker

_MOST_BYTES = 1536 * 2**20  # the converters hold the whole file in one message
_WITH_WEIGHTS = ["MatMul", "Gemm", "Gather", "Conv", "LSTM"]


class Converter:
    """`source` is the float32 file as it goes in, and `nodes` those that a conversion changes.

    Convolutions are quantized with scales from the `calibration` inputs. Without any, scales are
    taken at run time, which suits transformers better.
    """

    def __init__(
        self, original: Path, folder: Path, job: Job, calibration: Sequence[Mapping[str, Array]]
    ) -> None:
        self._job, self.source, graph = job, folder / "float32.onnx", load_graph(original)
        if sum(tensor.nbytes for _, tensor in stored_tensors(graph)) > _MOST_BYTES:
            raise UsageError("fix converts files of up to 1.5 GiB.")
        # The converters go by the names of nodes, and would round a Constant that a kept one reads.
        common.InlinePass()(graph)
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(graph)
        for number, node in enumerate(graph.graph.all_nodes()):
            node.name = node.name or f"{node.op_type}_{number}"
        common.NameFixPass()(graph)
        graph.ir_version = max(graph.ir_version, 4)  # before it, an initializer is an input too
        save_graph(graph, self.source)
        is_half = job.precision == "half"
        chosen = (
            n for n in graph.graph if is_half or (n.op_type in _WITH_WEIGHTS and has_weights(n))
        )
        self.nodes = {str(node.name): node.op_type for node in chosen}
        self._calibration = []
        for number, feeds in enumerate(calibration if "Conv" in self.nodes.values() else ()):
            np.savez(file := folder / f"{number}.npz", **feeds)  # type: ignore[arg-type]
            self._calibration.append(str(file))
        self._others = [str(n.name) for n in graph.graph if n.name not in self.nodes]

    def convert(self, kept: Collection[str], target: Path) -> None:
        job, draft = self._job, target.with_name("draft.onnx")
        # quantize_dynamic turns a Gemm into a MatMul of another name first.
        renamed = [f"{name}_MatMul" for name in kept if self.nodes[name] == "Gemm"]
        order = {
            "precision": job.precision,
            "source": str(self.source),
            "target": str(draft),
            "kept": [*kept, *renamed, *self._others],
            "operators": _WITH_WEIGHTS,
            "calibration": self._calibration,
        }
        command = [shared_worker(job.runtime_python).python, converter.__file__]
        try:
            subprocess.run(
                command,
                input=json.dumps(order),
                text=True,
                capture_output=True,
                check=True,
                timeout=min(job.timeout, 1e6),
            )
        except subprocess.SubprocessError as error:
            why = one_line(str(getattr(error, "stderr", None) or error).strip().splitlines()[-1])
            raise FaultError(
                Finding(
                    "export-error",
                    "fix",
                    f"onnxruntime's converter failed: {why}",
                    cause="not-written",
                )
            ) from None
        graph = load_graph(draft)
        graph.graph.sort()
        type_as_stored(graph)
        if job.precision == "half":  # it rounds even between two nodes that it keeps
            skip_round_trips(graph, ir.DataType.FLOAT, ir.DataType.FLOAT16)
        replace(Record.read_from(graph), precision=job.precision).write_to(graph)
        save_graph(graph, target)
        draft.unlink()
