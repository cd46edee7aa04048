"""The `export` check: the exporter wrote a valid file, and the one that was asked for."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from harness.artifact.file import Record
from harness.core.errors import one_line
from harness.core.findings import Finding
from harness.core.schema import UNMATCHED, Schema
from harness.core.wording import listed
from harness.model.behaviour import Behaviour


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


def check_ports(schema: Schema, behaviour: Behaviour) -> Iterator[Finding]:
    """What the schema alone shows, for a file that cannot be run."""
    returned = {port.source for port in schema.outputs if port.role == "user"}
    for source in behaviour.outputs:
        if not {source, source.rpartition(".")[0]} & (returned - {""}):  # a sequence holds several
            yield Finding("missing-output", source, f"the file does not return {source}")
    for port in schema.outputs:
        if port.key == UNMATCHED:
            text = f'the model has nothing like the output "{port.name}"'
            yield Finding("name", port.name, text, "warning")
    for key in schema.dropped:
        text = f"the model writes to {key.source}, and the file drops the change"
        finding = Finding("state", key.source, text, cause="dropped-state")
        yield finding.with_rows(next='export with lift="state"')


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
        yield Finding("name", "weights", text, "warning").with_rows(next=remedy)
