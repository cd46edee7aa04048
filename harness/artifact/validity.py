"""Whether a file is valid, whole, and the one that was asked for."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import onnx
import onnx_ir as ir

from harness.artifact.file import Record
from harness.artifact.storage.framing import STREAMED_BYTES, outline_of, read_model
from harness.artifact.storage.tensors import stored_tensors
from harness.core.errors import one_line
from harness.core.findings import Cause, Finding
from harness.core.schema import Schema
from harness.core.supervision import DiedError, supervised
from harness.core.wording import listed
from harness.verdict.severity import graded


def check_valid(path: Path) -> Iterator[Finding]:
    try:
        with supervised("onnx.checker", None, (path.name, path.stat().st_size)):
            if not _has_a_valid_outline(path):
                onnx.checker.check_model(path, full_check=True)
    except DiedError as died:
        yield died.finding
    except Exception as error:
        yield Finding(
            "invalid-model",
            "model",
            f"onnx.checker refuses the file: {one_line(str(error))}",
            cause="checker",
        )


def _has_a_valid_outline(path: Path) -> bool:
    """Without its folder, the checker would look for external data in the wrong place."""
    with suppress(Exception):
        if path.stat().st_size >= STREAMED_BYTES and not _has_external_data(path):
            onnx.checker.check_model(outline_of(path), full_check=True)
            return True
    return False


def _has_external_data(path: Path) -> bool:
    tensors = (tensor for _, tensor in stored_tensors(read_model(path)))
    return any(isinstance(tensor, ir.ExternalTensor) for tensor in tensors)


def check_opset(graph: ir.Model, wanted: int | None) -> Iterator[Finding]:
    """The dynamo exporter keeps its own opset, without raising, if it cannot convert."""
    written = graph.opset_imports.get("")
    if wanted is not None and written not in (None, wanted):
        text = f"opset {wanted} was asked for, but the exporter wrote opset {written}"
        yield Finding("export-error", "opset", text, cause="other-opset")


def describe_guesses(schema: Schema) -> Iterator[str]:
    """A lone input or output can be nothing else, so it is not worth a word."""
    sides = [[p for p in ports if p.role == "user"] for ports in (schema.inputs, schema.outputs)]
    guessed = [p for side in sides if len(side) > 1 for p in side if p in schema.positional]
    if guessed:
        yield f"bound by position: {listed((f'{p.name} as {p.source}' for p in guessed), 8)}"


def check_self_contained(graph: ir.Model, schema: Schema) -> Iterator[Finding]:
    """For a file made elsewhere: it may pass only because we supply its weights."""
    record = Record.read_from(graph)
    fed = [port.name for port in schema.inputs if port.role == "weight"]
    if fed and (record.pending or not record.outputs):
        text = f"the file does not hold {listed(fed)}, which were fed to it from the model"
        remedy = "call attach_weights" if record.pending else "export it with its parameters"
        cause: Cause = "weights-pending" if record.pending else "weights-as-inputs"
        yield graded(Finding("name", "weights", text, cause=cause)).with_rows(next=remedy)
