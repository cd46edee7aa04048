"""The `export` check: the exporter wrote a valid file, and the one that was asked for."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from harness.artifact import Record
from harness.checks.outcome import listed, message
from harness.errors import one_line
from harness.findings import Finding
from harness.schema import Schema


def check_valid(path: Path) -> Iterator[Finding]:
    try:
        onnx.checker.check_model(path, full_check=True)
    except Exception as error:
        yield Finding(
            "invalid-model", "model", f"onnx.checker refuses the file: {one_line(str(error))}"
        )


def check_opset(graph: ir.Model, wanted: int | None) -> Iterator[Finding]:
    """The dynamo exporter keeps its own opset, without raising, if it cannot convert."""
    written = graph.opset_imports.get("")
    if wanted is not None and written not in (None, wanted):
        text = f"opset {wanted} was asked for, but the exporter wrote opset {written}"
        yield Finding("export-error", "opset", text)


def check_self_contained(graph: ir.Model, schema: Schema) -> Iterator[Finding]:
    """For a file made elsewhere: it may pass only because we supply its weights."""
    record = Record.read_from(graph)
    fed = [port.name for port in schema.inputs if port.role == "weight"]
    if fed and (record.pending or not record.outputs):
        text = message(
            f"the file does not hold {listed(fed)}, which were fed to it from the model",
            next="call attach_weights" if record.pending else "export it with its parameters",
        )
        yield Finding("name", "weights", text, "warning")
